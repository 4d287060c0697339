"""Without torch, every LICNN entry point names the extra to install, and the rest still works."""

import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest

from visattn.stimuli.images import write_map

EXPECTED_MESSAGE = (
    "LICNN and the deep front end require packages that are not installed: torch. "
    'In a clone of visattn, run: pip install ".[licnn]"'
)
MAIN_PROGRAM = "from visattn.simulations.cli import main; main()"


def run_without_torch(program, directory, args=()):
    # SciPy's import fails on such an entry, which a real installation without torch lacks.
    program = f"import sys, scipy.stats; sys.modules['torch'] = None\n{dedent(program)}"
    command = [sys.executable, "-c", program, *args]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


def test_python_entry_points_raise_visattn_error(memory, tmp_path):
    memory.save(tmp_path / "memory.nc")
    expressions = [
        "visattn.LICNN",
        "visattn.Saliency",
        "visattn.Head",
        "visattn.Backbone",
        "visattn.LICNNFeedback",
        "visattn.Cortex(visattn.Memory.load('memory.nc'), feedback='licnn')",
        "visattn.experiment('pointing-game', data='.')",
        "visattn.experiment('saliency', data='.')",
        "visattn.experiment('compare')",
    ]
    # A failed import is not cached, so each expression repeats the check.
    program = """
        import visattn
        for expression in sys.argv[1:]:
            try:
                eval(expression)
            except visattn.VisattnError as error:
                print(error)
    """
    result = run_without_torch(program, tmp_path, expressions)
    assert result.stdout.splitlines() == [EXPECTED_MESSAGE] * len(expressions), result.stderr


@pytest.mark.parametrize(
    "command",
    [
        "attend image.png --class 0 --out map.png",
        "saliency image.png --out maps",
        "fit-head . --out head.nc",
        "classes",
        "experiment saliency --data . --out results",
    ],
)
def test_commands_print_one_error_line(command, tmp_path):
    write_map(np.eye(9), tmp_path / "image.png")
    result = run_without_torch(MAIN_PROGRAM, tmp_path, command.split())
    assert result.returncode == 1
    assert result.stderr.splitlines() == [f"Error: {EXPECTED_MESSAGE}"]
    assert [path.name for path in tmp_path.iterdir()] == ["image.png"]


def test_cortex_and_parameter_listing_do_not_require_torch(tmp_path):
    program = f"import visattn; visattn.Cortex, visattn.Attention; {MAIN_PROGRAM}"
    result = run_without_torch(program, tmp_path, ["parameters"])
    assert result.returncode == 0, result.stderr
    assert "inhibition.zone" in result.stdout
