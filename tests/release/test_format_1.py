"""Files that the release wrote in format 1 remain readable, with all of their contents.

The code of commit 51d82e7 wrote the netCDF files in `format_1/`, from generated data. Never
regenerate them: they represent the files that users already have.

- `memory.nc`: `visattn.learn` on the rendered box and tape at -5, 0 and 5 degrees, scaled by 0.4,
  with `learning.max_cells=1` and `learning.trace=0.4`.
- `scene.png`: those objects at 0 degrees on grey, the box at (24, 24) and the tape at (72, 24).
- `rate_run.nc`: a search of it for the tape, with `fixations=3` and `record=["hva_e"]`. A feedback
  source, `Cue`, puts a gain of 8 on the left half, so that the first saccade goes to the box.
- `spiking_run.nc`: a search for the tape with `spiking=True`, `record=["hva_e.spikes"]` and
  `seed=3`. Both runs have `scene.size=1` and `timing.record_every=100`.
- `results.nc`: `visattn.sweep` on three trials with ground truth and two seeds, over the grid
  `scene.size=[1, 0.01]` and two Sobol samples of `fefm.tau`, with `rate.noise=0.05` and
  `scan.fixations=2`. Every trial fails at `scene.size=0.01`. The second trial's target coordinates
  are deliberately wrong, and the third trial's target is absent.
- `head.nc`: `LICNN.fit_head` on the backbone in `colour_classifier.py`, with two crops of the red
  square as the class "warm" and two of the blue square as "cool".

Loaded objects are compared with the raw contents that xarray reads. Later versions may add keys,
so only the stored keys are compared.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from colour_classifier import build_backbone, create_image
from PIL import Image

import visattn

DATA_DIRECTORY = Path(__file__).with_name("format_1")
SHA256_DIGESTS = {
    "head.nc": "2376d9665a258a9b7c774558fc3e12728aa0dfa00051bd5c26f712785c3dbd1c",
    "memory.nc": "5a61b56f386e14612597b2b112f19d500312f792cf9b7e787f0d59719f97539e",
    "rate_run.nc": "2b1e7dad8e8b8af91e39024aa0a7d5fc1e282b0b8b76790e95c6220e14057ef1",
    "results.nc": "2054a066e17747b303c6885e278f23463737ddae7874cfbe7c890d4f5c096349",
    "scene.png": "a88340f49f98182cc82c859a3ab70f9e044b581435dbaa05a6fa79244afe58eb",
    "spiking_run.nc": "4fe3f05ab57f6c1a99b0a1dd9950edac14e8cb84deaac1fe5096d7d828160708",
}
CLASS_NAMES = {
    "head.nc": "Head",
    "memory.nc": "Memory",
    "rate_run.nc": "Run",
    "results.nc": "Sweep",
    "spiking_run.nc": "Run",
}


def load_object(file_name, directory=DATA_DIRECTORY):
    return getattr(visattn, CLASS_NAMES[file_name]).load(directory / file_name)


def read_raw_contents(file_name):
    """Return a stored file's data set and its parsed `details` attribute."""
    dataset = xr.load_dataset(DATA_DIRECTORY / file_name, engine="h5netcdf", decode_timedelta=False)
    return dataset, json.loads(dataset.attrs["details"])


def assert_contains(actual, expected, context="details"):
    """Assert that `actual` has the JSON value `expected`, allowing extra keys and attributes."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            item = actual[key] if isinstance(actual, Mapping) else getattr(actual, key)
            assert_contains(item, value, f"{context}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), context
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{context}[{index}]")
    else:
        assert actual == expected, context


def assert_arrays_equal(arrays, dataset):
    """Assert that `arrays` has each data variable of `dataset`, with its shape and dtype."""
    for name, variable in dataset.data_vars.items():
        np.testing.assert_array_equal(arrays[name], variable.values, err_msg=name, strict=True)


def assert_memory_matches(memory, dataset, details):
    arrays = {name: getattr(memory, name) for name in ("weights", "masks", "owners")}
    arrays["picture_pixels"] = np.concatenate([image.reshape(-1, 4) for image in memory.pictures])
    arrays["picture_shapes"] = np.array([image.shape[:2] for image in memory.pictures])
    assert_arrays_equal(arrays, dataset)
    assert_contains(memory.parameters.by_name(), details.pop("parameters"))
    assert_contains(memory, details)


def assert_run_matches(run, dataset, details):
    names = "scene", "segmentation", "time_ms", "history_ms"
    arrays = {name: getattr(run, name) for name in names}
    for prefix, group in {
        "map": run.maps,
        "maps": run.history,
        "recording": run.recordings,
    }.items():
        arrays |= {f"{prefix}_{name}": array for name, array in group.items()}
    for area, spikes in run.spikes.items():
        for column in ("time_ms", "plane", "row", "column"):
            arrays[f"spike_{column}_{area}"] = np.asarray(spikes[column])
    assert_arrays_equal(arrays, dataset)
    assert_contains(run, details)


def assert_sweep_matches(sweep, dataset, details):
    label_coordinates = {"recognised": "object", "error": "cause"}
    for name, variable in dataset.drop_vars(label_coordinates.values()).variables.items():
        expected = variable.values
        if name in label_coordinates:  # stored as indices, with -1 for the empty string
            expected = np.array([*dataset[label_coordinates[name]].values, ""])[expected]
        assert sweep.data[name].dims == variable.dims, name
        np.testing.assert_array_equal(sweep.data[name].values, expected, err_msg=name)
    assert sweep.data["fefm.tau"].attrs["units"] == "ms"
    assert_contains(sweep.details, details)


def assert_head_matches(head, dataset, details):
    assert_arrays_equal({name: getattr(head, name) for name in dataset.data_vars}, dataset)
    assert_contains(head, details)


def assert_matches_stored_file(loaded, file_name):
    dataset, details = read_raw_contents(file_name)
    assertions = {
        "head": assert_head_matches,
        "memory": assert_memory_matches,
        "run": assert_run_matches,
        "sweep": assert_sweep_matches,
    }
    assertions[dataset.attrs["kind"]](loaded, dataset, details)


def assert_valid_image(path):
    with Image.open(path) as image:
        darkest, lightest = image.convert("L").getextrema()
    assert darkest < lightest, f"{path.name} is blank"


@pytest.mark.parametrize("file_name", SHA256_DIGESTS)
def test_stored_file_is_unchanged(file_name):
    digest = hashlib.sha256((DATA_DIRECTORY / file_name).read_bytes()).hexdigest()
    assert digest == SHA256_DIGESTS[file_name]


@pytest.mark.parametrize("file_name", CLASS_NAMES)
def test_load_returns_all_arrays_and_details(file_name):
    assert_matches_stored_file(load_object(file_name), file_name)


@pytest.mark.parametrize("file_name", CLASS_NAMES)
def test_save_and_reload_preserves_all_arrays_and_details(file_name, tmp_path):
    load_object(file_name).save(tmp_path / file_name)
    assert_matches_stored_file(load_object(file_name, tmp_path), file_name)
    attributes = xr.load_dataset(tmp_path / file_name, engine="h5netcdf").attrs
    assert {"kind", "format_version", "visattn_version", "details", "checksum"} <= set(attributes)


@pytest.mark.parametrize(("target", "expected_x"), [("box", 24), ("tape", 72)])
def test_search_with_stored_memory_finds_target(target, expected_x):
    # The brian engine needs no compilation, which would dominate this module's run time.
    cortex = visattn.Cortex(DATA_DIRECTORY / "memory.nc", {"scene.size": 1}, engine="brian")
    saccade = cortex.search(DATA_DIRECTORY / "scene.png", target=target).saccade
    assert saccade.found
    assert saccade.recognised == target
    assert (saccade.x, saccade.y) == pytest.approx((expected_x, 24), abs=5)


def test_rate_run_has_scan_path_and_recording():
    run = load_object("rate_run.nc")
    scan_path = [
        (each.x, each.y, each.latency_ms, each.found, each.recognised) for each in run.path
    ]
    assert scan_path == [(24.1, 24.9, 113, False, "box"), (68.8, 24.2, 394, True, "tape")]
    assert run.saccade.fixations == 2
    assert run.recordings["hva_e"].shape == (5, 2, 11, 22)
    np.testing.assert_array_equal(run.map_at("fefm", run.history_ms[3]), run.history["fefm"][3])


def test_spiking_run_has_spikes():
    run = load_object("spiking_run.nc")
    assert (run.saccade.x, run.saccade.y, run.saccade.latency_ms) == (71.2, 23.7, 265)
    assert {area: len(spikes) for area, spikes in run.spikes.items()} == {"fefm": 27, "hva_e": 629}


def test_sweep_summary_matches_release():
    summary = load_object("results.nc").summary()
    expected_columns = {
        "scene.size": [1, 1, 0.01, 0.01],
        "fefm.tau": [62.2984877, 72.6084172, 62.2984877, 72.6084172],
        "accuracy": [0.5, 0.5, np.nan, np.nan],
        "accuracy_low": [0.1876163, 0.1876163, np.nan, np.nan],
        "accuracy_high": [0.8123837, 0.8123837, np.nan, np.nan],
        "latency_ms": [290.666667, 298.666667, np.nan, np.nan],
        "latency_low": [167.223934, 170.924650, np.nan, np.nan],
        "latency_high": [414.109399, 426.408683, np.nan, np.nan],
        "n": [6, 6, 0, 0],
    }
    for column, expected in expected_columns.items():
        np.testing.assert_allclose(summary[column], expected, rtol=1e-6, err_msg=column)


def test_sweep_reports_failures():
    failures = load_object("results.nc").failures
    assert {
        (each.cause.split(" is too large")[0], each.trials, each.points) for each in failures
    } == {
        ("The scene of 48 x 48 px", 4, 2),
        ("The scene of 96 x 48 px", 8, 2),
    }


@pytest.mark.parametrize(("label", "expected_peak"), [("warm", (16, 16)), ("cool", (48, 48))])
def test_stored_head_locates_its_classes(label, expected_peak):
    licnn = visattn.LICNN(build_backbone(), head=DATA_DIRECTORY / "head.nc")
    assert licnn.attend(create_image(), label).peak == pytest.approx(expected_peak, abs=8)


@pytest.mark.parametrize("file_name", ["rate_run.nc", "spiking_run.nc", "results.nc"])
def test_plot_method_draws_loaded_object(file_name, tmp_path):
    load_object(file_name).plot(tmp_path / "plot.png")
    assert_valid_image(tmp_path / "plot.png")


@pytest.mark.parametrize(
    ("file_name", "output_name", "options"),
    [
        ("memory.nc", "plot.png", {}),
        ("rate_run.nc", "plot.gif", {}),
        ("rate_run.nc", "plot.png", {"kind": "time-courses", "area": "hva_e"}),
        ("spiking_run.nc", "plot.png", {"kind": "raster", "area": "hva_e"}),
        ("results.nc", "plot.png", {"x": "scene.size"}),
    ],
)
def test_plot_function_draws_stored_file(file_name, output_name, options, tmp_path):
    visattn.plot(DATA_DIRECTORY / file_name, tmp_path / output_name, **options)
    assert_valid_image(tmp_path / output_name)
