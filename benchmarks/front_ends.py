"""Time one warm search of a 640 x 480 scene for one of 10 objects, with each front end.

The objects have scales from 0.6 to 1.7. The conditions take turns, and each time is a median.
"""

from functools import partial
from statistics import median
from timeit import timeit

import numpy as np

import visattn
from visattn.model.front_end.deep_matching import encode_scene
from visattn.stimuli.datasets import objects_in
from visattn.stimuli.rendered.demo_objects import render_background
from visattn.stimuli.scenes import compose_scene

OBJECT_COUNT, ROUND_COUNT = 10, 7


def main() -> None:
    objects, rng = objects_in(None), np.random.default_rng(0)
    names = objects.objects[:OBJECT_COUNT]
    views, background = (
        objects.sample_test_views(names[:4], rng),
        render_background(rng, (480, 640)),
    )
    scene = compose_scene(views, background, rng, scales=(0.6, 1.7)).frame.left
    v1, deep = (visattn.learn(objects.sequences(names), front_end=name) for name in ("v1", "deep"))
    models = {
        "v1": visattn.Cortex(v1),
        "v1, scene.size=1": visattn.Cortex(v1, {"scene.size": 1}),
        "v1, scene.size=1, dense": visattn.Cortex(v1, {"scene.size": 1, "scene.matching": "dense"}),
        "deep": visattn.Cortex(deep),
    }
    calls = {name: partial(model.search, scene, target=names[0]) for name, model in models.items()}
    calls["the network's forward pass"] = partial(encode_scene, scene, deep)
    rounds = [[timeit(call, number=1) for call in calls.values()] for _ in range(1 + ROUND_COUNT)]
    seconds = dict(zip(calls, map(median, zip(*rounds[1:], strict=True)), strict=True))
    for name, duration in seconds.items():
        print(f"{name:30}{duration:6.2f} s{duration / seconds['v1']:6.2f}x")


if __name__ == "__main__":
    main()
