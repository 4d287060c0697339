"""The GPUs that this process may use, as NVIDIA's driver reports them, with no CUDA context."""

import ctypes
import os
from dataclasses import dataclass

from visattn.errors import VisattnError

_DRIVER_LIBRARY = "libcuda.so.1"
# Device attributes, as numbered in cuda.h.
_MULTIPROCESSOR_COUNT, _COMPUTE_MODE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 16, 20, 75, 76
# The requirements of CUDA 13. The driver encodes version x.y as 1000 x + 10 y.
_MIN_CAPABILITY, _MIN_DRIVER_VERSION = (7, 5), 13_000


@dataclass(frozen=True)
class GpuDevice:
    """A GPU with compute `capability` (major, minor). If `is_exclusive`, it admits one process."""

    name: str
    capability: tuple[int, int]
    multiprocessor_count: int
    memory_bytes: int
    is_exclusive: bool

    @property
    def decimal_capability(self) -> float:
        """The compute capability as Brian2CUDA takes it, such as 8.6."""
        return float("{}.{}".format(*self.capability))


def require_gpu() -> GpuDevice:
    """Return the first visible GPU. Raise `VisattnError` unless CUDA 13 can run on it."""
    driver = _Driver()
    if (version := driver.query_integer("cuDriverGetVersion")) < _MIN_DRIVER_VERSION:
        raise _make_gpu_error(
            f"the driver supports only CUDA {version // 1000}.{version % 1000 // 10}, "
            "and CUDA 13 needs driver 580 or later"
        )
    device = driver.query_integer("cuDeviceGet", 0)
    driver.call("cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), device)
    driver.call("cuDeviceTotalMem_v2", ctypes.byref(memory_bytes := ctypes.c_size_t()), device)
    multiprocessor_count, mode, major, minor = (
        driver.query_integer("cuDeviceGetAttribute", attribute, device)
        for attribute in (
            _MULTIPROCESSOR_COUNT,
            _COMPUTE_MODE,
            _CAPABILITY_MAJOR,
            _CAPABILITY_MINOR,
        )
    )
    if (major, minor) < _MIN_CAPABILITY:
        raise _make_gpu_error(
            f"the {name.value.decode()} has compute capability {major}.{minor}, "
            "and CUDA 13 needs {}.{} or later".format(*_MIN_CAPABILITY)
        )
    return GpuDevice(
        name.value.decode(), (major, minor), multiprocessor_count, memory_bytes.value, mode != 0
    )


def list_visible_gpus() -> list[str]:
    """Return a `CUDA_VISIBLE_DEVICES` value for each GPU that this process may use."""
    try:
        device_count = _Driver().query_integer("cuDeviceGetCount")
    except VisattnError:
        return []
    if (setting := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [str(index) for index in range(device_count)]
    # The driver counts the entries before the first invalid one.
    return [entry.strip() for entry in setting.split(",")][:device_count]


class _Driver:
    """The initialised driver library. A failed call raises `VisattnError`."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(_DRIVER_LIBRARY)
        except OSError:
            raise _make_gpu_error("this machine has no driver for one") from None
        self.call("cuInit", 0)

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            self._library.cuGetErrorString(code, ctypes.byref(message := ctypes.c_char_p()))
            setting = os.environ.get("CUDA_VISIBLE_DEVICES")
            hint = "" if setting is None else f" with CUDA_VISIBLE_DEVICES={setting!r}"
            raise _make_gpu_error(
                f"the driver reports {(message.value or b'').decode() or code!r}{hint}"
            )

    def query_integer(self, function: str, *arguments: object) -> int:
        """Return the integer that `function` writes to its first argument."""
        self.call(function, ctypes.byref(value := ctypes.c_int()), *arguments)
        return value.value


def _make_gpu_error(cause: str) -> VisattnError:
    return VisattnError(
        f"The cuda engine needs an NVIDIA GPU, but {cause}. Use a machine or a cluster job that "
        "has one, or the numba engine."
    )
