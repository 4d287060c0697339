"""The `visattn plot` command, and the examples in docs/plots.md."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from PIL import Image

from visattn import Run, VisattnError, plot
from visattn.storage import write_dataset

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"


def test_documented_examples_write_their_files(run_command, demo_cwd):
    page = (DOCS_DIRECTORY / "plots.md").read_text("utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, {})
        else:
            for line in block.splitlines():
                run_command(line.removeprefix("visattn "))
    pyplot.close("all")
    signatures = {"gif": b"GIF89a", "pdf": b"%PDF", "svg": b"<?xml", "png": b"\x89PNG"}
    output_files = re.findall(r'(?:--out |")(\w+\.(gif|pdf|svg|png))', page)
    assert len(output_files) > 10
    for name, suffix in output_files:
        assert (demo_cwd / name).read_bytes().startswith(signatures[suffix])


def test_committed_animation_matches_demo_output(demo_directory):
    assert (DOCS_DIRECTORY / "demo.gif").stat().st_size < 2**20
    with (
        Image.open(DOCS_DIRECTORY / "demo.gif") as committed,
        Image.open(demo_directory / "demo.gif") as generated,
    ):
        assert committed.n_frames == generated.n_frames > 30
        last_frames = []
        for animation in (committed, generated):
            animation.seek(animation.n_frames - 1)
            last_frames.append(
                np.array(animation.convert("L").resize((100, 60), Image.Resampling.BOX), int)
            )
    assert abs(last_frames[0] - last_frames[1]).mean() < 3, "copy demo/demo.gif to docs/"


def test_file_directory_and_object_give_identical_image(run_command, demo_cwd):
    run_command("plot stored/run.nc --kind area --area hva_s --time 20 --out file.png")
    run_command("plot stored --kind area --area hva_s --time 20 --out directory.png")
    plot(Run.load("stored/run.nc"), "object.png", kind="area", area="hva_s", time_ms=20)
    run_command("plot stored --kind area --area hva_s --out later.png")
    names = "file", "directory", "object", "later"
    first, *others = ((demo_cwd / f"{name}.png").read_bytes() for name in names)
    assert [first == other for other in others] == [True, True, False]


def test_sweep_plot_options_select_axes(run_command, demo_cwd):
    grid = '[grid]\n"fefm.suppression" = [0.0, 1.0]\n"fefm.threshold" = [0.6, 0.8]\n'
    (demo_cwd / "sweep.toml").write_text(f'memory = "memory.nc"\ntrials = "trials.csv"\n{grid}')
    run_command("sweep sweep.toml --out swept --workers 1")
    run_command("plot swept --out one.png")
    run_command("plot swept/results.nc --x fefm.suppression --by fefm.threshold --out other.png")
    assert (demo_cwd / "one.png").read_bytes() != (demo_cwd / "other.png").read_bytes()
    assert "does not apply to a sweep" in run_command("plot swept --time 3 --out x.png", fails=True)


def test_plotting_imports_no_simulator(demo_cwd):
    code = (
        "import sys, visattn; visattn.plot('stored', 'a.png'); visattn.plot('memory.nc', 'b.png');"
        "print({'brian2', 'numba', 'matplotlib.pyplot', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'matplotlib'}\n"


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("none.nc --out new.png", "No such file"),
        ("left.png --out new.png", "corrupt, or is not a run"),
        ("truncated.nc --out new.png", "corrupt"),
        ("head.nc --out new.png", "contains a head"),
        (". --out new.png", "has no run.nc or results.nc"),
        ("stored --out figure.png", "exists already"),
        ("stored --out new.mp4", "Unknown image format"),
        ("stored --out new", "Unknown image format"),
        ("memory.nc --out new.gif", "Only a run"),
        ("memory.nc --kind circuit --out new.png", "--kind does not apply to a memory"),
        ("stored --kind circuits --out new.png", "Did you mean 'circuit'"),
        ("stored --kind raster --out new.png", "--spiking"),
        ("stored --kind area --area v4 --out new.png", "Unknown map 'v4'"),
        ("stored --time 50 --out new.png", "--time does not apply"),
        ("stored --x seed --out new.gif", "--x does not apply"),
    ],
)
def test_invalid_input_gives_one_line_error_and_changes_no_file(
    run_command, demo_cwd, command, expected_message
):
    (demo_cwd / "truncated.nc").write_bytes((demo_cwd / "memory.nc").read_bytes()[:20_000])
    write_dataset("head.nc", "head", 1, xr.Dataset(), {}, overwrite=False)
    before = {path: path.is_file() and path.read_bytes() for path in demo_cwd.rglob("*")}
    message = run_command(f"plot {command}", fails=True)
    assert expected_message in message
    assert "\n" not in message
    assert {path: path.is_file() and path.read_bytes() for path in demo_cwd.rglob("*")} == before


def test_unsupported_source_type_is_rejected(tmp_path):
    with pytest.raises(VisattnError, match="Cannot plot a list"):
        plot([], tmp_path / "new.png")
