"""The commands attend, saliency, fit-head and classes."""

import subprocess
import sys

import numpy as np
from licnn_images import render_object_scene
from PIL import Image

from visattn.stimuli.images import read_picture, write_map, write_png

RESNET18 = "resnet18.a1_in1k"


def test_commands_write_maps_and_reject_invalid_input(
    pretrained_backbone, run_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    backbone_option = f"--backbone {RESNET18}"
    for seed, name in enumerate(["tape", "bottle"] * 3):
        (tmp_path / "objects" / name).mkdir(parents=True, exist_ok=True)
        write_png(render_object_scene([name], seed).frame.left, f"objects/{name}/{seed}.png")
    scene = render_object_scene(["tape", "bottle"], 9)
    write_png(scene.frame.left, "scene.png")

    run_command(f"fit-head objects --out head.nc {backbone_option}")
    assert run_command("classes --head head.nc").split() == ["0", "bottle", "1", "tape"]
    attend_command = "attend scene.png --head head.nc --out map.png --class"
    assert "Did you mean 1 (tape)" in run_command(f"{attend_command} tap", fails=True)
    assert "Unknown layer" in run_command(
        f"{attend_command} tape --figure 4.png --layer x", fails=True
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["head.nc", "objects", "scene.png"]
    run_command(f"{attend_command} tape --overlay overlay.png --figure 4.svg")
    attention_map = read_picture("map.png").pixels[..., 0]
    assert scene.masks["tape"].shape == attention_map.shape
    assert scene.get_distance("tape", *divmod(attention_map.argmax(), 300)[::-1]) < 15
    assert "Differential term" in (tmp_path / "4.svg").read_text()
    assert "exists already" in run_command(f"{attend_command} tape", fails=True)

    saliency_command = (
        f"saliency {backbone_option} --preset paper --set seed.zoom=1 seed.classes=1 --out"
    )
    run_command(f"{saliency_command} maps scene.png")
    with Image.open("maps/scene.png") as written:
        assert (written.mode, written.size) == ("L", (300, 200))
    assert "exists already" in run_command(
        f"{saliency_command} maps scene.png objects/tape", fails=True
    )
    assert "Wrote 3 maps" in run_command(
        f"{saliency_command} maps scene.png objects/tape --skip-existing"
    )
    assert "would replace the image" in run_command(
        f"{saliency_command} . scene.png --overwrite", fails=True
    )
    assert "same stem" in run_command(f"{saliency_command} more scene.png maps", fails=True)


def test_attend_command_does_not_import_unused_libraries(pretrained_backbone, tmp_path):
    write_map(np.eye(9), tmp_path / "image.png")
    blocked_modules = ["brian2", "matplotlib", "numba", "pandas", "scipy.optimize", "xarray"]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); "
        "from visattn.simulations.cli import main; main()"
    )
    command = f"attend image.png --class 0 --out map.png --backbone {RESNET18}"
    subprocess.run([sys.executable, "-c", program, *command.split()], cwd=tmp_path, check=True)
    assert read_picture(tmp_path / "map.png").shape == (9, 9)
