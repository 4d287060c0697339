"""Encodes the images of trials that share a screen: their scenes and their example cues."""

from collections.abc import Iterable, Sequence
from math import prod
from pathlib import Path

from visattn.errors import VisattnError
from visattn.model.custom_parameters import ModelParameters
from visattn.model.encoded_scene import EncodedScene, SceneEncoder
from visattn.model.example import from_example
from visattn.model.front_end import scales
from visattn.model.front_end.geometry import ScreenGeometry
from visattn.model.memory import Memory
from visattn.model.parameters import Parameters
from visattn.model.trials.events import ImageReference, ScenePresentation, TargetCue
from visattn.model.trials.timeline import Stimuli
from visattn.model.trials.trial import Trial
from visattn.stimuli.frames import Frame

type Example = str | ImageReference

_DEFAULT_SCREEN_SIZE_PX = 480, 360  # in V1's pixels


def get_scene_images(trials: Iterable[Trial]) -> tuple[ImageReference, ...]:
    """Return the distinct scenes of these trials, in order."""
    events = (event for trial in trials for event in trial.get_events(ScenePresentation))
    return tuple(dict.fromkeys(event.image for event in events))


def get_examples(trials: Iterable[Trial], memory: Memory) -> tuple[Example, ...]:
    """Return the distinct cues that are images. A text is a file only if it names no object."""
    cues = (cue for trial in trials for cue in trial.get_events(TargetCue))
    examples = []
    for target in dict.fromkeys(target for cue in cues for target in cue.targets):
        try:
            if isinstance(target, str):
                memory.index(target)
                continue
        except VisattnError:
            if not Path(str(target)).is_file():
                raise
        examples.append(target)
    return tuple(examples)


def add_examples(memory: Memory, examples: Sequence[Example]) -> tuple[Memory, dict[Example, str]]:
    """Return the memory with a view for each example, and the object that each one names."""
    names: dict[Example, str] = {}
    for example in examples:
        image = example if isinstance(example, str) else example.left
        image = image.left if isinstance(image, Frame) else image
        extended = from_example(image, memory=memory)
        name = extended.objects[-1]
        if name in names.values():  # it would replace an earlier example
            extended = from_example(image, name := f"{name} {len(names) + 1}", memory=memory)
        memory, names[example] = extended, name
    return memory, names


def encode_stimuli(
    trials: Sequence[Trial],
    encoder: SceneEncoder,
    memory: Memory,
    example_names: dict[Example, str],
    parameters: ModelParameters,
    thread_count: int,
    scene_count: int,
) -> Stimuli:
    """Encode the scenes of `trials` on one grid, since they drive the same cells."""

    def encode(image: ImageReference, grid_scale: float = 0) -> EncodedScene:
        sight = encoder.encode(
            image.left, image.right, memory, parameters, thread_count, scene_count, grid_scale
        )
        return sight.encoded_scene_with_image

    cues = (cue for trial in trials for cue in trial.get_events(TargetCue))
    names = {
        t for cue in cues for t in cue.targets if isinstance(t, str) and t not in example_names
    }
    for name in names.intersection(example_names.values()):
        raise VisattnError(
            f"{name!r} is cued both by name and by an image, which replaces its learned views. In "
            "one trial, or with carry_state, use one kind of cue for each object."
        )
    scenes = {image: encode(image) for image in get_scene_images(trials)}
    sizes = {scene.geometry.image_shape[::-1] for scene in scenes.values()}
    sizes.update(trial.screen_size_px for trial in trials if trial.screen_size_px)
    if len(sizes) > 1:
        listed = " and ".join(f"{width} x {height}" for width, height in sorted(sizes))
        raise VisattnError(
            f"The scenes of one trial, or of trials with carry_state, must have one size, "
            f"got {listed} px."
        )
    if not scenes:
        return Stimuli(
            memory, _make_blank_geometry(sizes, memory, parameters.standard), {}, example_names
        )
    scale = min(scene.response.object_scale for scene in scenes.values())  # the finest grid
    scenes = {
        image: scene if scene.response.object_scale == scale else encode(image, scale)
        for image, scene in scenes.items()
    }
    return Stimuli(memory, next(iter(scenes.values())).geometry, scenes, example_names)


def _make_blank_geometry(
    sizes: set[tuple[int, int]], memory: Memory, parameters: Parameters
) -> ScreenGeometry:
    factor = memory.zoom / (parameters.scene.size or 1)
    width, height = next(iter(sizes), [max(1, round(s / factor)) for s in _DEFAULT_SCREEN_SIZE_PX])
    v1_shape = max(1, round(height * factor)), max(1, round(width * factor))
    if prod(v1_shape) > (limit := scales.get_max_pixel_count(memory)):
        raise VisattnError(
            f"screen_size_px=({width}, {height}) exceeds this memory's limit of "
            f"{limit / factor**2 / 1e6:.1f} megapixels."
        )
    return ScreenGeometry((height, width), v1_shape)
