"""Stored files are verified whole, and concurrent commands lose no update."""

import fcntl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

from visattn import Memory, VisattnError
from visattn.simulations.commands.cortex import learn_objects
from visattn.stimuli.views import write_views
from visattn.storage import read_dataset, write_dataset


@pytest.fixture
def sweep_path(tmp_path):
    coordinates = {"tau": [50.0, np.nan], "seed": [3, 4], "label": ("tau", ["é", ""])}
    data = xr.Dataset({"x": (("tau", "seed"), np.eye(2))}, coordinates)
    write_dataset(tmp_path / "results.nc", "sweep", 1, data, {}, overwrite=False)
    return tmp_path / "results.nc"


@pytest.mark.parametrize(("name", "value"), [("tau", 0), ("seed", 0), ("label", "e")])
def test_changed_coordinate_is_detected(sweep_path, name, value):
    assert read_dataset(sweep_path, "sweep", 1)[0].label.values.tolist() == ["é", ""]
    with h5py.File(sweep_path, "r+") as file:
        file[name][0] = value
    with pytest.raises(VisattnError, match="damaged"):
        read_dataset(sweep_path, "sweep", 1)


def test_reading_needs_no_file_lock(sweep_path):
    with sweep_path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert read_dataset(sweep_path, "sweep", 1)[0].seed.values.tolist() == [3, 4]


def test_concurrent_extensions_keep_all_objects(memory, sequences, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    memory.only(["bottle"]).save("memory.nc")
    Path("link.nc").symlink_to("memory.nc")
    paths = {"box": Path("memory.nc"), "tape": Path("link.nc")}
    for name in paths:
        write_views({name: sequences[name][:1]}, tmp_path / name)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: learn_objects(Path(name), paths[name], paths[name]), paths))
    assert sorted(Memory.load("memory.nc").objects) == ["bottle", "box", "tape"]
    assert {path.name for path in tmp_path.iterdir()} == {"box", "tape", "memory.nc", "link.nc"}
