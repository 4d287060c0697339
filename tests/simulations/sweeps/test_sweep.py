"""A sweep's results, validation and output files. Batches run in the test process."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from cuda_emulation import EmulatedCudaEngine, EmulatedLauncher
from scipy import stats
from sweep_fixtures import (
    BASE_CONFIG,
    BASE_TOML,
    DOCS_DIRECTORY,
    GRID_TOML,
    read_csv_rows,
    record_calls,
)

import visattn as api
from visattn.analysis.sweep import Sweep
from visattn.errors import VisattnError
from visattn.model import engine_cache
from visattn.model.engines.request import CircuitState, SimulationResult
from visattn.model.front_end import feedforward
from visattn.simulations import sweeps
from visattn.simulations.sweeps import planning, worker
from visattn.simulations.sweeps.aggregation import aggregate_batches
from visattn.simulations.sweeps.planning import make_plan
from visattn.simulations.sweeps.store import SweepStore
from visattn.stimuli.views import write_views


def assert_matches_search(run_command, rows, options):
    run_command(f"search --trials trials.csv --out one.csv --overwrite {options}")
    expected = read_csv_rows("one.csv")
    assert [{name: row[name] for name in expected[0] if name in row} for row in rows] == [
        {name: cell for name, cell in row.items() if name != "scan_path"} for row in expected
    ]


def test_grid_results_match_search_command(executed_batches, run_command):
    output = run_command("sweep sweep.toml --out out")
    rows = read_csv_rows("out/results.csv")
    result_columns = ["x", "y", "latency_ms", "found", "recognised", "confidence"]
    assert list(rows[0]) == ["left", "right", "target", *result_columns, "fefm.suppression", "seed"]
    assert len(rows) == 9 and "Trials: 9" in output
    for weight in ("0.0", "0.5", "1.0"):
        point_rows = [row for row in rows if row["fefm.suppression"] == weight]
        assert_matches_search(
            run_command, point_rows, f"--memory memory.nc --set fefm.suppression={weight}"
        )

    with xr.open_dataset("out/results.nc", engine="h5netcdf") as data:
        assert data["x"].dims == ("fefm.suppression", "trial", "seed")
        assert data["latency_ms"].sel({"fefm.suppression": 1}).values[2] == int(
            rows[8]["latency_ms"]
        )
        assert data["object"].values[data["recognised"].values[2, 2, 0]] == "tape"
    result = Sweep.load("out/results.nc")
    assert result.details["versions"]["numpy"] == np.__version__
    assert result.details["settings"]["fefm.tau"] == 65
    assert result.data["recognised"].values.ravel().tolist() == [row["recognised"] for row in rows]


def test_noisy_results_are_reproducible_and_independent_of_batching(
    executed_batches, run_command, monkeypatch
):
    sample = {"points": 4, "fefm.tau": [30, 100], "rate.noise": [0.1, 0.3]}
    config = BASE_CONFIG | {"seeds": 2, "sobol": sample, "fixed": {"scan.fixations": 2}}
    unsplit = sweeps.sweep(config, "unsplit")
    monkeypatch.setattr(planning, "_MAX_BLOCK_PIXELS", 1)
    split = sweeps.sweep(config | {"batch": 5}, "split")
    assert len(executed_batches) == 1 + 4 + 2
    xr.testing.assert_identical(unsplit.data, split.data)
    rows = read_csv_rows("split/results.csv")
    assert [float(row["fefm.tau"]) for row in rows[::6]] == unsplit.data["fefm.tau"].values.tolist()
    assert rows[0]["latency_ms"] != rows[1]["latency_ms"] and rows[1]["seed"] == "3"
    values = " ".join(f"{name}={rows[-1][name]}" for name in ("fefm.tau", "rate.noise"))
    assert_matches_search(
        run_command, rows[-5::2], f"--memory memory.nc --fixations 2 --seed 3 --set {values}"
    )


def test_drives_and_circuits_are_reused(executed_batches, monkeypatch):
    drive_calls = record_calls(monkeypatch, feedforward.FrontEnd, "compute_response")
    build_calls = record_calls(monkeypatch, engine_cache, "build_circuit")
    grid = {"rate.noise": [0, 0.1], "hva.reach": [0, 1], "fefm.suppression": [0, 1]}
    fixed = {"scene.size": 1}
    result = sweeps.sweep(BASE_CONFIG | {"grid": grid, "fixed": fixed, "batch": 4}, "out")
    assert len(drive_calls) == 2 * 2  # scenes x front-end settings
    assert len(build_calls) == 2  # with and without noise
    cortex = api.Cortex("memory.nc", fixed | {"hva.reach": 0})
    saccade = cortex.saccade(cortex.look("left.png", "right.png"), target="tape")
    actual = result.data.sel({"rate.noise": 0, "hva.reach": 0, "fefm.suppression": 1, "trial": 2})
    assert (actual["x"].item(), actual["latency_ms"].item()) == (saccade.x, saccade.latency_ms)


@pytest.mark.parametrize(
    ("grid", "circuit_count"),
    [
        ({"fefm.tau": [50, 65], "fefm.suppression": [0, 1], "hva.feature_gain": [3, 6]}, 1),
        ({"fefm.tau": [50, 65], "fefm.sigma": [0.6, 0.8]}, 2),
        ({"fefm.tau": [20, 30, 65]}, 2),
        ({"fefm.suppression": [1, 2], "feedback": ["none", "suppression"]}, 2),
        ({"fefm.tau": [50, 65], "fefm.sigma": {"low": 0.5, "high": 0.7, "steps": 17}}, 17),
    ],
)
def test_one_circuit_is_built_per_structure(executed_batches, monkeypatch, grid, circuit_count):
    config = BASE_CONFIG | {"grid": grid, "fixed": {"scene.size": 1}, "batch": 4}
    assert sweeps.dry_run(config).circuit_count == circuit_count
    build_calls = record_calls(monkeypatch, engine_cache, "build_circuit")
    assert not sweeps.sweep(config, "out").failures
    assert len(build_calls) == circuit_count


def test_results_are_independent_of_point_order(executed_batches):
    grid = {
        "feedback": ["none", "suppression"],
        "rate.noise": [0, 0.1, 0.2],
        "hva.reach": [0, 1],
        "fefm.suppression": [0, 2],
        "fefm.tau": [50, 70],
    }
    config = BASE_CONFIG | {"grid": grid, "fixed": {"fefm.sigma": 0.8}}
    expected = sweeps.sweep(config, "out")
    plan, store = make_plan(config)[0], SweepStore("shuffled")
    plan = replace(plan, point_order=np.random.default_rng(0).permutation(48).tolist())
    for batch_index in range(len(plan.batches)):
        worker.SweepWorker(plan, store).run_batch(batch_index)
    xr.testing.assert_identical(aggregate_batches(store, plan).data, expected.data)
    latencies = expected.data["latency_ms"].sel({"fefm.suppression": 2}, drop=True)
    unsuppressed = expected.data["latency_ms"].sel(
        {"feedback": "suppression", "fefm.suppression": 0}
    )
    np.testing.assert_array_equal(latencies.sel(feedback="none"), unsuppressed)
    assert (latencies.sel(feedback="suppression").values != unsuppressed.values).any()


def test_parameters_without_effect_are_marked_unused(executed_batches, run_command):
    grid = {"spiking": [False, True], "feedback": ["none", "suppression"], "spiking.tau": [20]}
    sweeps.sweep(
        BASE_CONFIG | {"grid": grid, "fixed": {"fefm.suppression": 2, "rate.noise": 0.1}}, "out"
    )
    rows = read_csv_rows("out/results.csv")
    assert [set(row["unused"].split()) for row in rows[::3]] == [
        {"spiking.tau", "fefm.suppression"},
        {"spiking.tau"},
        {"rate.noise", "fefm.suppression"},
        {"rate.noise"},
    ]
    assert_matches_search(
        run_command, rows[:3], "--memory memory.nc --feedback none --set rate.noise=0.1"
    )
    options = "--memory memory.nc --spiking --set spiking.tau=20 fefm.suppression=2"
    assert_matches_search(run_command, rows[9:], options)


def test_each_memory_is_learned_once_from_views(
    executed_batches, run_command, sequences, monkeypatch
):
    write_views({name: frames[::4] for name, frames in sequences.items()}, "views")
    learn_calls = record_calls(monkeypatch, worker, "learn")
    monkeypatch.setattr(planning, "_MAX_BLOCK_PIXELS", 1)
    grid = {"learning.max_cells": [1, 3], "fefm.tau": [50, 65]}
    sweeps.sweep({"views": "views", "trials": "trials.csv", "grid": grid}, "out")
    assert len(learn_calls) == 2
    run_command("learn views --out few.nc --set learning.max_cells=1")
    rows = read_csv_rows("out/results.csv")
    assert_matches_search(run_command, rows[3:6], "--memory few.nc")
    assert [row["x"] for row in rows[3:6]] != [row["x"] for row in rows[9:]]


def test_cuda_runs_points_scenes_and_seeds_in_one_launch_per_program(executed_batches, monkeypatch):
    launch_sizes = []

    def record_launch(queue, batch, is_last):
        launch_sizes.append(len(batch))
        return [SimulationResult(1, False, CircuitState(), {}, {}, {}, ())] * len(batch)

    monkeypatch.setitem(planning.ENGINES, "cuda", EmulatedCudaEngine)
    monkeypatch.setattr(EmulatedLauncher, "multiprocessor_count", 132)
    monkeypatch.setattr("visattn.model.engines.cuda.engine._BatchQueue.submit_batch", record_launch)
    grid = {"fefm.tau": [50, 65], "rate.noise": [0, 0.1, 0.2]}
    assert not sweeps.sweep(
        BASE_CONFIG | {"engine": "cuda", "grid": grid, "seeds": 2}, "out"
    ).failures
    assert launch_sizes == [12, 24]  # without and with noise


def test_batch_size_depends_on_engine(sweep_directory):
    plan, _ = make_plan(
        BASE_CONFIG | {"grid": {"engine": ["numba", "brian", "cuda"]}, "seeds": 1000}
    )
    run_counts = np.zeros((3, 3, 1000), int)
    for index, batch in enumerate(plan.batches):
        np.add.at(run_counts, plan.get_trial_indices(index), 1)
        points = set(plan.get_trial_indices(index)[0])
        assert {plan.get_point_values(point)["engine"] for point in points} == {batch.engine}
    assert (run_counts == 1).all()
    sizes = {batch.engine: batch.trial_count for batch in plan.batches}
    assert sizes == {"brian": 8, "numba": 1000, "cuda": 3000}
    sampled_plan = make_plan(BASE_CONFIG | {"random": {"points": 64, "fefm.tau": [30, 100]}})[0]
    assert len(sampled_plan.batches) == 4  # otherwise one worker would run every point


def test_samples_cover_their_ranges(sweep_directory):
    ranges = {
        "fefm.tau": {"low": 10, "high": 1000, "log": True},
        "fefm.suppression": [0, 2],
        "hva.reach": [0, 3],
        "feedback": ["suppression", "suppression"],
        "fefm.sigma": {"choices": [0.5, 1]},
    }

    def draw_sample(method, **options):
        return make_plan(BASE_CONFIG | {method: {"points": 64, **options, **ranges}})[0].axes[
            "sample"
        ]

    sobol = draw_sample("sobol")
    # A Sobol sample has one point in each of its 64 strata.
    assert sorted((np.array(sobol["fefm.suppression"]) * 32).astype(int)) == list(range(64))
    assert sorted((32 * np.log10(sobol["fefm.tau"]) - 32).astype(int)) == list(range(64))
    assert np.bincount(sobol["hva.reach"]).tolist() == [16] * 4
    assert sobol["fefm.sigma"].count(0.5) == 32
    assert draw_sample("random") == draw_sample("random") != draw_sample("random", seed=1)
    assert stats.kstest(draw_sample("random")["fefm.suppression"], "uniform", (0, 2)).pvalue > 0.01


def test_equivalent_syntax_and_windows_files_give_same_plan_id(sweep_directory):
    expected = make_plan(BASE_CONFIG | {"grid": {"fefm.tau": np.array([10, 100, 1000])}})[0]
    (sweep_directory / "données").mkdir()
    shutil.copy("memory.nc", "données/Me\u0301moire.nc")
    for grid in (
        'fefm.tau = [10, "100 ms", 1e3]',
        '" FEFm.Tau " = [10, 100, 1000]',
        '"fefm.tau" = {low = 10, high = 1000, steps = 3, log = true}',
    ):
        text = f"memory = 'données\\mémoire.nc'\ntrials = '.\\trials.csv'\n[grid]\n{grid}\n"
        for encoding in ("utf-8-sig", "cp1252", "utf-16"):
            Path("windows.toml").write_text(text + "[slurm]\ncpus = 4", encoding, newline="\r\n")
            assert make_plan("windows.toml")[0].plan_id == expected.plan_id


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            BASE_TOML + "[grid]\nfefm.supression = [0]",
            "'fefm.supression'. Did you mean 'fefm.suppr",
        ),
        (BASE_TOML + "[grid]\nfefm.tau = [50, -1]", "fefm.tau cannot be -1: .* equal to 0.1"),
        (
            BASE_TOML + "[grid]\nfefm.tau = [50, 0.1]\nfefm.inhibition = [20]",
            "fefm.tau, inhibition .* the minimum of timing.dt",
        ),
        (BASE_TOML + "[grid]\nscan.radius = [20]", "no effect at any point: .* scan.fixations"),
        (BASE_TOML + "[grid]\nfefm.tau = [true]", "fefm.tau must not be a boolean, got True"),
        (BASE_TOML + "[grid]\nfefm.tau = [50, 50.0]", "fefm.tau has the value 50.0 twice"),
        (BASE_TOML + "[grid]\nfefm.tau = 50", r"fefm.tau: \[grid\] requires .* list .* got 50"),
        (
            BASE_TOML + "[grid]\nfefm.tau = [50]\n[fixed]\nfefm.tau = 9",
            "fefm.tau is specified twice",
        ),
        (BASE_TOML + "[grid]\nseed = [1, 2]", "Specify seeds = N"),
        (BASE_TOML + "[grid]\nengine = ['numbo']", "Did you mean 'numba'"),
        (BASE_TOML + "[grid]\nspiking = ['yes']", "spiking must be true or false, got 'yes'"),
        (
            BASE_TOML + "[grid]\nspiking.tau = [20]",
            "no effect at any point: it requires spiking = true",
        ),
        (
            BASE_TOML + "feedback = 'none'\n[grid]\nfefm.suppression = [0, 1]",
            "no effect at any point",
        ),
        (BASE_TOML + "[grid]\ndetection.tau = [20]", "no effect at any point: .* timed trial"),
        (BASE_TOML + "feedback = 'supression'", "Did you mean 'suppression'"),
        (BASE_TOML + "feedback = 'mine.py'", "mine.py was not found"),
        (
            BASE_TOML + "[grid]\nlearning.trace = [0.5]",
            "learning.trace is a learning .* Specify views",
        ),
        (
            BASE_TOML + "[sobol]\npoints = 4\nfefm.tau = [30, 1001]",
            "fefm.tau: .* within 0.1 to 1000",
        ),
        (BASE_TOML + "[sobol]\nfefm.tau = [30, 100]", r"In \[sobol\]: The key points is missing"),
        (
            BASE_TOML + "[random]\npoints = 4\nfefm.tau = [1, 2, 3]",
            r"\[low, high\] or \{choices.* got \[1, 2, 3\]",
        ),
        (BASE_TOML + "[random]\npoints = 10000000000", "points cannot be 10000000000"),
        (BASE_TOML + "[gird]\nfefm.tau = [50]", "Did you mean 'grid'"),
        (BASE_TOML + "[slurm]\npartion = 'a'", r"In \[slurm\]: .* Did you mean 'partition'"),
        (BASE_TOML + '[slurm]\naccount = "a\\nb"', "slurm.account cannot be"),
        (BASE_TOML + "seeds = 0", "seeds cannot be 0"),
        (BASE_TOML + "seeds = [1, 1]", "seeds must list distinct integers"),
        (
            BASE_TOML + "seeds = 1000000\n[grid]\nfefm.tau = [5, 6, 7, 8]",
            "limit of 10,000,000 trials",
        ),
        (BASE_TOML + "seeds = 1000000\nbatch = 1", "exceeds the limit of 100,000 batches"),
        (
            BASE_TOML + "[grid]\nfefm.tau = {low = 5, high = 9, steps = 9999}\n"
            "hva.tau = {low = 5, high = 9, steps = 9999}",
            "99,980,001 points exceed the limit",
        ),
        ("trials = 'trials.csv'", "exactly one of memory .* got neither"),
        ("trials = 'trials.csv'\nmemory = 'memroy.nc'", "Did you mean 'memory.nc'"),
        ('memory = "memory.nc"\ntrials = ".\\trials.csv"', "a backslash is an escape"),
        ('memory = ".\\memory.nc"', "is not valid TOML: .* a backslash is an escape"),
        (bytes(range(9)), "is not text in UTF-8"),
        ("memory = \u201cmemory.nc\u201d\n", r"line 1.* in 'memory = .*typographic quotes"),
        (BASE_TOML + "seeds\xa0= 2", "line 3.*no-break space"),
        (BASE_TOML + "spiking = True", "in 'spiking = True'. Write true and false in lower case"),
        (BASE_TOML + "engine = numba", "Put text between quotes"),
        (BASE_TOML + "[fixed]\nrate.noise = 0,1", "line 4.*Write decimals with a point"),
        (BASE_TOML + "[grid]\nfefm.tau = [50,5, 60,25]", "line 4: the list .* is ambiguous"),
    ],
)
def test_invalid_config_is_rejected_before_writing(sweep_directory, run_command, text, message):
    Path("bad.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    error = run_command("sweep bad.toml --out out --executor slurm", fails=True)
    assert re.search(message, error) and "\n" not in error
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("lfet.png,box,", "line 2: the left image .*lfet.png' .*Did you mean 'left.png'"),
        ("memory.nc,box,", "Cannot read .*memory.nc: it is not a PNG"),
        ("left.png,bxo,", "line 2: Unknown object 'bxo'. Did you mean 'box'"),
        ("left.png,box,maybe", "line 2: target_present must be true or false .* got 'maybe'"),
    ],
)
def test_invalid_trial_table_is_rejected(sweep_directory, run_command, row, message):
    Path("trials.csv").write_text(f"left,target,target_present\n{row}")
    assert re.search(message, run_command("sweep sweep.toml --out out", fails=True))
    assert not Path("out").exists()


def test_ground_truth_determines_correct_and_input_columns_are_kept(executed_batches, cortex):
    saccade = cortex.saccade(cortex.look("left.png", "right.png"), target="tape")
    lines = [
        "left,right,target,target_x,target_y,target_radius,target_present,trial,seed,x,,a/b",
        f"left.png,right.png,tape,{saccade.x + 3},{saccade.y + 3},5,,1,s,1,é,=1+1",
        f"left.png,right.png,tape,{saccade.x + 4},{saccade.y + 4},5,yes,2,s,2,,",
        "left.png,right.png,tape,,,,,3,s,3,,",
        "left.png,right.png,tape,,,,FALSE,4,s,4,,",
        "left.png,right.png,bottle,,,,0,5,s,5,,",
    ]
    Path("trials.csv").write_text("\n".join(lines), "utf-8")
    result = sweeps.sweep(BASE_CONFIG, "out")
    np.testing.assert_array_equal(result.data["correct"].values.ravel(), [1, 0, np.nan, 0, 1])
    assert "target_radius" in result.details["accuracy"]
    row = read_csv_rows("out/results.csv")[0]
    assert [row[name] for name in ("trial", "trial_seed", "seed", "trial_x", "a/b", "")] == [
        *("1", "s", "0", "1", "'=1+1", "é")
    ]
    xr.testing.assert_equal(Sweep.load("out/results.nc").data, result.data)


def test_intervals_match_scipy_and_count_noiseless_seeds_once(executed_batches):
    result = sweeps.sweep(BASE_CONFIG | {"grid": {"rate.noise": [0, 0.3]}, "seeds": 8}, "out")
    noiseless, noisy = result.summary().itertuples()
    assert (noiseless.n, noisy.n) == (3, 24)
    rows = [row for row in read_csv_rows("out/results.csv")[24:] if row["found"] == "true"]
    assert 2 < len(rows) < 24
    wilson = stats.binomtest(len(rows), 24).proportion_ci(method="wilson")
    t_interval = stats.ttest_1samp(
        [float(row["latency_ms"]) for row in rows], 0
    ).confidence_interval()
    assert (noisy.found_low, noisy.found_high) == pytest.approx(wilson)
    assert (noisy.latency_low, noisy.latency_high) == pytest.approx(t_interval)


@pytest.mark.parametrize(
    ("config", "labels", "line_count"),
    [
        ({}, [""], 1),
        (
            {"grid": {"fefm.tau": [50, 65], "feedback": ["none", "suppression"]}},
            ["fefm.tau (ms)"],
            2,
        ),
        ({"grid": {"hva.scales": [[1], [0.9, 1.1]]}}, ["hva.scales"], 1),
        (
            {"random": {"points": 9, "fefm.sigma": [0.5, 1], "hva.tau": [5, 20]}},
            ["fefm.sigma (cells)", "hva.tau (ms)"],
            1,
        ),
    ],
)
def test_default_figure_layout(executed_batches, config, labels, line_count):
    sweeps.sweep(BASE_CONFIG | config, "out")
    result = Sweep.load("out/results.nc")
    figure = result.plot("figure.png")
    assert [ax.get_xlabel() for ax in figure.axes[len(labels) :]] == labels
    assert len(figure.axes[0].containers) == line_count
    if "random" not in config:
        plotted = np.array(
            [bars.lines[0].get_ydata() for bars in figure.axes[-1].containers], float
        )
        assert plotted.T.ravel() == pytest.approx(result.summary()["latency_ms"].values)
    with pytest.raises(VisattnError, match=r"Unknown swept name 'tau'"):
        result.plot("other.png", x="tau")


def test_dry_run_reports_cost_and_writes_nothing(sweep_directory, run_command):
    Path("sweep.toml").write_text("seeds = 1000\n" + GRID_TOML)
    original_paths = set(sweep_directory.iterdir())
    output = run_command("sweep sweep.toml --out out --dry-run")
    assert (
        "Trials: 9,000 = points 3 x rows 3 x seeds 1,000" in output
        and "all seeds will give identical results" in output
    )
    assert re.search(r"Time: +about \d+ .*\nMemory: about \d+ MB.*\nDisk: +about \d", output)
    assert set(sweep_directory.iterdir()) == original_paths


def test_sweeps_page_examples_run(executed_batches, run_command, capsys):
    page = (DOCS_DIRECTORY / "sweeps.md").read_text("utf-8")
    toml_examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    for text in reversed(toml_examples):
        Path("sweep.toml").write_text(text)
        assert make_plan("sweep.toml")[0].trial_count > 1
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    for command in commands:
        run_command(command.partition("#")[0].removeprefix("visattn"))
    assert Path("swept.png").exists()
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
    assert "found_rate" in capsys.readouterr().out
