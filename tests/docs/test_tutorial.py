"""The tutorial runs as written, on the demo's objects saved as camera-style JPEG files."""

import re
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from PIL import Image

from visattn.stimuli.frames import convert_to_uint8

PAGE_TEXT = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text("utf-8")


def write_jpeg(image, path, resize_factor):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(convert_to_uint8(image.rescale(resize_factor).composite_over(1.0).pixels)).save(
        path, quality=90
    )


def test_tutorial_runs_from_photographs_to_added_area(
    run_command, sequences, scene, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name, frames in sequences.items():
        for number, frame in enumerate(frames[::2], 1):
            write_jpeg(frame.left, Path("views", name, f"IMG_{number}.jpg"), 3)
    write_jpeg(scene.frame.left, Path("scene.jpg"), 2)  # objects are smaller than in the views

    namespace, output = {}, ""
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", PAGE_TEXT, re.DOTALL):
        if language == "python":
            exec(code, namespace)
        else:
            output += "".join(
                run_command(line.removeprefix("visattn")) for line in code.splitlines()
            )
    c1_saccade, c2_saccade = (run.saccade for run in namespace["runs"].values())
    extended_saccade = namespace["extended"].saccade
    exec(code.replace("weight=0.5", "weight=-0.5"), namespace)
    pyplot.close("all")

    assert "on tape: target found" in output
    assert scene.get_selected_object(c1_saccade.x / 2, c1_saccade.y / 2) == "tape"
    assert c2_saccade.latency_ms <= c1_saccade.latency_ms  # C2 has no suppression of FEFm
    assert extended_saccade.found
    assert (
        extended_saccade.latency_ms
        < c1_saccade.latency_ms
        < namespace["extended"].saccade.latency_ms
    )
    assert Path("suppression.pdf").read_bytes().startswith(b"%PDF")
    for file_name in ("things.png", "run/figure.png", "trial.gif", "colliculus.png"):
        with Image.open(file_name) as image:
            assert np.ptp(image.convert("L")) > 100
