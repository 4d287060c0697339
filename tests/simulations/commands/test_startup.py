import subprocess
import sys


def test_brian2_is_preloaded_without_pyplot_which_stays_importable():
    program = (
        "import sys; from importlib.util import find_spec\n"
        "from visattn.simulations.commands.startup import preload_brian2\n"
        "preload_brian2()\n"
        "print('brian2' in sys.modules, 'matplotlib.pyplot' in sys.modules)\n"
        "print(bool(find_spec('pylab')))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["True", "False", "True"]
