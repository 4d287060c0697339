"""Every docstring example runs, in a copy of the directory that `visattn demo` writes."""

import doctest
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import visattn

ROOT = Path(__file__).parents[2]
PACKAGES = ("visattn", "analysis", "model", "populations", "simulations", "stimuli")
MODULE_NAMES = sorted(
    ".".join(("visattn", *path.relative_to(ROOT).with_suffix("").parts))
    .replace("visattn.visattn", "visattn")
    .removesuffix(".__init__")
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
    if ">>> " in path.read_text("utf-8")
)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_docstring_examples_pass(module_name, demo_copy, monkeypatch, request):
    if ".licnn" in module_name or ".networks" in module_name or "attention" in module_name:
        request.getfixturevalue("pretrained_backbone")
    monkeypatch.chdir(demo_copy)
    module = import_module(module_name)
    try:
        result = doctest.testmod(module, globs={"visattn": visattn}, optionflags=doctest.ELLIPSIS)
    finally:
        plt.close("all")
    assert result.attempted > 0
    assert result.failed == 0
    assert result.skipped == 0
