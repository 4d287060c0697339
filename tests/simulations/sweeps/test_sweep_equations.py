"""Sweeps with edited equations, and with the custom parameters that these introduce."""

import re
from pathlib import Path

import numpy as np
import pytest
from brian2 import ms
from sweep_fixtures import BASE_CONFIG, BASE_TOML, read_csv_rows, record_calls

from visattn import Cortex, Sweep
from visattn.model import engine_cache, network
from visattn.populations import fef
from visattn.simulations import sweeps
from visattn.simulations.sweeps.planning import make_plan
from visattn.stimuli.views import write_views

ADAPTING = (
    fef.VISUAL.lstrip().replace("-r + drive", "-r + drive - gain * fatigue")
    + "dfatigue/dt = (r - fatigue) / tau_A : 1"
)
ADAPTING_CONFIG = BASE_CONFIG | {"equations": {"fefv_e": ADAPTING}}
FIXED_VALUES = "[fixed]\nfefv.gain = 0.5\nfefv.tau_A = '80 ms'\n"


def format_toml(tables, equations=ADAPTING, area="fefv_e"):
    return f"{BASE_TOML}[equations]\n{area} = '''{equations}'''\n{tables}"


def assert_matches_cortex(result, fixed):
    """Compare the last row of the table with a separately built model, at each point."""
    latencies = result.get_point_array("latency_ms")[:, 2, 0]
    assert len(set(latencies)) > 1
    for index in range(result.point_count):
        values = dict(fixed)
        for name in result.swept_names:
            unit = result.data[name].attrs.get("units", "")
            values[name] = f"{result.get_point_array(name)[index]} {unit}"
        cortex = Cortex("memory.nc", values, equations={"fefv_e": ADAPTING})
        saccade = cortex.saccade(cortex.look("left.png", "right.png"), target="tape")
        names = "x", "y", "latency_ms", "found"
        actual = [result.get_point_array(name)[index, 2, 0] for name in names]
        assert actual == [getattr(saccade, name) for name in names]


def test_grid_of_custom_parameters_matches_cortex(executed_batches, run_command):
    grid = "[grid]\nfefv.gain = [0, 0.5]\nfefv_e.tau_A = ['20 ms', '0.2 second']"
    Path("sweep.toml").write_text(format_toml(grid))
    run_command("sweep sweep.toml --out out")
    result = Sweep.load("out/results.nc")
    assert result.data["fefv_e.tau_A"].values.tolist() == [20, 200]
    assert result.data["fefv_e.tau_A"].attrs == {"units": "ms"}
    assert read_csv_rows("out/results.csv")[-1]["fefv_e.tau_A"] == "200.0"
    assert result.details["equations"] == network.EQUATIONS | {"fefv_e": ADAPTING}
    assert_matches_cortex(result, {})


@pytest.mark.parametrize(
    ("table", "swept", "fixed"),
    [
        ("sobol", {"fefv.tau_A": ["10 ms", "300 ms"]}, {"fefv.gain": 0.5}),
        ("random", {"fefv.gain": [-0.3, 0.6]}, {"fefv.tau_A": "80.0 ms"}),
    ],
)
def test_sample_of_custom_parameter_matches_cortex(executed_batches, table, swept, fixed):
    result = sweeps.sweep(ADAPTING_CONFIG | {table: {"points": 2, **swept}, "fixed": fixed}, "out")
    assert fixed.items() <= result.details["settings"].items()
    assert_matches_cortex(result, fixed)


def test_custom_values_share_one_circuit(executed_batches, monkeypatch):
    fixed = {"fefv.tau_A": "80 ms", "scene.size": 1}
    config = ADAPTING_CONFIG | {"fixed": fixed, "grid": {"fefv.gain": [0, 0.2, 0.4]}, "batch": 2}
    build_calls = record_calls(monkeypatch, engine_cache, "build_circuit")
    assert not sweeps.sweep(config, "out").failures
    assert len(build_calls) == 2  # one to validate the equations, and one in the worker


def test_equivalent_custom_values_give_same_plan_id(sweep_directory):
    def get_plan_id(entry):
        config = ADAPTING_CONFIG | {"fixed": {"fefv.gain": 1}, "grid": {"FEFv.tau_a": entry}}
        return make_plan(config)[0].plan_id

    entries = (
        ["10 ms", 100, "1 second"],
        np.array([10, 100, 1000]) * ms,
        {"low": "10 ms", "high": "1 second", "steps": 3, "log": True},
    )
    (plan_id,) = set(map(get_plan_id, entries))
    assert plan_id != get_plan_id(["10 second", 100, 1000])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_toml("", "dr/dt = (-r + drive / tau : 1\ndrive : 1"), r"\[equations\]: fefv_e: "),
        (format_toml("", "r is drive"), r"\[equations\]: fefv_e: "),
        (format_toml("", "dr/dt = -r + drive : 1\ndrive : 1"), "fefv_e: Inconsistent units"),
        (format_toml("", "dr/dt = -r / tau : 1"), r"\[equations\]: .*drive"),
        (format_toml("", "r = drive : 1\ndrive = r : 1"), r"\[equations\]: .*cycle"),
        (format_toml("", ""), r"\[equations\]: .*fefv_e"),
        (format_toml("", fef.VISUAL.replace("drive)", "foo(drive))")), "fefv_e.* 'foo'"),
        (format_toml("", area="fefv"), "Unknown area to edit 'fefv'. Did you mean 'fefv_"),
        (format_toml("", area="detection"), "detection has no effect"),
        (format_toml("", ADAPTING.replace("gain", "tau_a")), "differ only in case"),
        (format_toml("[fixed]\nfefv.gain = 1"), "'tau_A', which has no value. Specify fefv.tau_A"),
        (format_toml(FIXED_VALUES.replace("'80 ms'", "80")), "fefv_e: Inconsistent units"),
        (format_toml(FIXED_VALUES.replace("80 ms", "80 msec")), "tau_A cannot be '80 msec'"),
        (format_toml(FIXED_VALUES.replace("0.5", "true")), "gain must not be a boolean"),
        (format_toml(FIXED_VALUES.replace("0.5", "[1, 2]")), "gain must be a single number"),
        (format_toml(FIXED_VALUES.replace("0.5", "nan")), "gain cannot be nan"),
        (format_toml(FIXED_VALUES + "fefv.gian = 1"), "'fefv.gian'. Did you mean 'fefv.gain'"),
        (format_toml(FIXED_VALUES + "fefv_s.gain = 1"), "Unknown parameter 'fefv_s.gain'"),
        (format_toml("[grid]\nfefv.tau_A = ['1 ms', '2 Hz']"), "'2 Hz': it should be in ms"),
        (format_toml("[grid]\nfefv.tau_A = ['1 second', '1000 ms']"), "the value 1.0 twice"),
        (format_toml("[sobol]\npoints = 2\nfefv.gain = [2, 1]"), "must be increasing, got low = 2"),
        (BASE_TOML + "[fixed]\nfefv.gain = 1", "Unknown parameter 'fefv.gain'"),
        (BASE_TOML + "[equations]\nfefv_e = 1", "equations.fefv_e cannot be 1"),
        (BASE_TOML + "[grid]\nequations.fefv_e = ['a']", "Equations cannot be swept"),
    ],
    ids=lambda value: "" if value.startswith(BASE_TOML) else value,
)
def test_invalid_equations_are_rejected_before_writing(
    executed_batches, run_command, text, message
):
    Path("bad.toml").write_text(text)
    error = run_command("sweep bad.toml --out out", fails=True)
    assert re.search(message, error) and "\n" not in error
    assert not Path("out").exists()


def test_equations_are_validated_without_memory_or_gpu(sweep_directory, sequences):
    write_views({name: frames[:1] for name, frames in sequences.items()}, "views")
    config = {"views": "views", "trials": "trials.csv", "engine": "cuda"}
    config |= {"equations": {"fefv_e": ADAPTING}, "fixed": {"fefv.gain": 1, "fefv.tau_A": "9 ms"}}
    plan, _ = make_plan(config | {"grid": {"spiking": [False, True], "hva.summation": [0, 1]}})
    assert plan.custom_units == {"fefv.gain": "", "fefv.tau_A": "ms"}


def test_changed_equations_prevent_resuming(executed_batches, run_command):
    doubled = fef.VISUAL.replace("+ drive", "+ 2 * drive")
    Path("sweep.toml").write_text(format_toml("", doubled))
    run_command("sweep sweep.toml --out out")
    run_command("sweep sweep.toml --out out")
    for text in (format_toml("", doubled.replace("2 * drive", "3 * drive")), BASE_TOML):
        Path("sweep.toml").write_text(text)
        assert "differs in its equations." in run_command("sweep sweep.toml --out out", fails=True)
    assert executed_batches == [0]


@pytest.mark.parametrize("widths", [[0], [1], [0, 1]])
def test_details_record_equations_that_ran(executed_batches, monkeypatch, widths):
    expected = [Cortex("memory.nc", {"hva.summation": w}).settings["equations"] for w in widths]
    sweeps.sweep(BASE_CONFIG | {"grid": {"hva.summation": widths}}, "out")
    monkeypatch.setitem(network.EQUATIONS, "fefv_e", "edited after the sweep")
    details = sweeps.collect("out").details
    assert details["equations"] == expected[0]
    assert details["equations"] | details.get("lateral_equations", {}) == expected[-1]
    assert ("lateral_equations" in details) == (len(widths) == 2)
