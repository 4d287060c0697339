"""Discovery of GPUs, against a fake driver."""

import fake_cuda_driver
import pytest

from visattn import VisattnError
from visattn.gpus import GpuDevice, list_visible_gpus, require_gpu


@pytest.fixture(autouse=True)
def driver(tmp_path, monkeypatch):
    fake_cuda_driver.install(monkeypatch, tmp_path)


def test_first_visible_device_is_selected(monkeypatch):
    assert require_gpu() == GpuDevice("A", (9, 0), 132, 80 * 2**30, is_exclusive=False)
    assert list_visible_gpus() == ["0", "1", "2"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    assert require_gpu() == GpuDevice("B", (8, 6), 28, 8 * 2**30, is_exclusive=True)
    assert require_gpu().decimal_capability == 8.6


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("2,0", ["2", "0"]),
        ("1,-1,2", ["1"]),
        ("0,1,7,2", ["0", "1"]),
        ("0,none,1", ["0"]),
        ("NoDevFiles", []),
        ("", []),
    ],
)
def test_visible_devices_end_at_first_invalid_entry(monkeypatch, setting, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert list_visible_gpus() == expected


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CUDA_VISIBLE_DEVICES", "", "no device is detected.*CUDA_VISIBLE_DEVICES=''"),
        ("CUDA_VISIBLE_DEVICES", "2", r"C has compute capability 7\.0.*needs 7\.5"),
        ("FAKE_CUDA_VERSION", "12040", r"supports only CUDA 12\.4.*driver 580"),
    ],
)
def test_unusable_gpu_is_rejected_with_cause(monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    with pytest.raises(VisattnError, match=cause):
        require_gpu()
