"""The experiment runner: option validation, output files and user scripts."""

import json

import pytest
from PIL import Image

import visattn
from visattn import VisattnError, progress
from visattn.model import network
from visattn.simulations.experiments.search import capacity, scan_paths
from visattn.stimuli.datasets import RenderedObjectSet

SCRIPT_SOURCE = """
import numpy as np
import pandas as pd
from visattn import Findings
from visattn.analysis.plots.figures import create_figure
from visattn.analysis.statistics import Proportion

def run(*, trials, seed=0):
    hits = np.random.default_rng(seed).random(trials) < 0.5
    summary = {"rate": Proportion.from_outcomes(hits), "undefined": np.float32("nan")}
    table = pd.DataFrame({"name": "=cmd", "hit": hits, "count": 12345678})
    return Findings("done", summary, create_figure(2, 1), {"trials": table})
"""


@pytest.fixture
def script_path(tmp_path):
    (tmp_path / "coin.py").write_text(SCRIPT_SOURCE)
    return tmp_path / "coin.py"


def test_user_script_writes_summary_figure_and_table(script_path, tmp_path):
    output_directory = tmp_path / "out"
    findings = visattn.experiment(script_path, output_directory, trials=7)
    summary = json.loads((output_directory / "summary.json").read_text())
    assert (summary["format_version"], summary["experiment"]) == (1, "coin")
    assert summary["rate"]["hits"] == findings.tables["trials"].hit.sum()
    assert summary["undefined"] is None
    with Image.open(output_directory / "figure.png") as figure:
        assert figure.size == (400, 200)
    assert (output_directory / "trials.csv").read_text().splitlines()[1] == "'=cmd,false,12345678"

    with pytest.raises(VisattnError, match="exists already"):
        visattn.experiment(script_path, output_directory, trials=7)


@pytest.mark.parametrize("name", ["beuth2014", "capacity", "scan-paths"])
def test_summary_records_equations_that_ran(name, tmp_path, monkeypatch):
    objects = RenderedObjectSet(
        ["dot can", "dot cup", "star can", "star cup", "arrow packet", "cross can"]
    )
    objects.training_angles, objects.test_angles = (-10, 0, 10), (-5, 5)
    for module in (capacity, scan_paths):
        monkeypatch.setattr(module, "objects_in", lambda _: objects)
    monkeypatch.setattr(capacity, "GROUP_SIZES", (3,))
    monkeypatch.setitem(network.EQUATIONS, "fefv_s", network.EQUATIONS["fefv_s"] + "# edited")
    visattn.experiment(name, tmp_path, trials=6)
    assert json.loads((tmp_path / "summary.json").read_text())["equations"] == network.EQUATIONS


def test_existing_csv_file_prevents_all_output(script_path, tmp_path):
    (tmp_path / "trials.csv").write_text("mine")
    with pytest.raises(VisattnError, match=r"trials\.csv exists already"):
        visattn.experiment(script_path, tmp_path, trials=7)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["coin.py", "trials.csv"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({}, "requires --trials"), ({"trials": 1, "parameters": {}}, "does not accept --set")],
)
def test_missing_or_unsupported_option_raises_error(script_path, options, expected_message):
    with pytest.raises(VisattnError, match=expected_message):
        visattn.experiment(script_path, **options)


@pytest.mark.parametrize(("delay", "is_shown"), [(0, True), (1000, False)])
def test_progress_bar_in_log_appears_only_after_delay(delay, is_shown, monkeypatch, capsys):
    monkeypatch.setitem(progress._LOG_FILE_OPTIONS, "delay", delay)
    assert list(progress.create_progress_bar("Counting", range(3))) == [0, 1, 2]
    assert ("Counting: 100%" in capsys.readouterr().err) == is_shown
