"""A strict fake of CuPy that computes with NumPy.

It provides only functions and keywords that are in CuPy 14.3's source. Like CuPy, it neither
accepts NumPy arrays nor converts to them. It also rejects operations that are slow in CuPy: double
precision, indices from the host, and conversions to Python numbers, which synchronise the GPU.
"""

import operator
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
from scipy import fft

uploads = []  # the shape of each array uploaded to the device


def _unwrap_arrays(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A NumPy array was not uploaded.")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap_arrays, value))
    return value._values if isinstance(value, DeviceArray) else value


def _wrap_function(function, *keywords):
    def call_on_device(*args, **kwargs):
        if unknown := kwargs.keys() - set(keywords):
            raise TypeError(f"Unknown keywords: {unknown}")
        result = function(
            *_unwrap_arrays(args),
            **{keyword: _unwrap_arrays(value) for keyword, value in kwargs.items()},
        )
        return DeviceArray(result) if isinstance(result, np.ndarray | np.generic) else result

    return call_on_device


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, values):
        if values.dtype in (np.float64, np.complex128):
            raise TypeError("Double precision is slow on a GPU.")
        self._values = np.asarray(values)

    def __array__(self, *args, **kwargs):
        raise TypeError("No implicit copy to the host.")

    __bool__ = __array__

    def __setitem__(self, index, value):
        if not isinstance(value, DeviceArray):
            raise TypeError("Only an array on the device can be assigned.")
        self._values[_unwrap_arrays(index)] = value._values

    def get(self):
        return self._values.copy()

    astype = _wrap_function(np.ndarray.astype, "copy")


for name in ("shape", "strides", "size", "ndim", "dtype", "T", "real", "imag"):
    setattr(DeviceArray, name, property(_wrap_function(operator.attrgetter(name))))
for name in ("reshape", "transpose", "swapaxes", "copy", "clip"):
    setattr(DeviceArray, name, _wrap_function(getattr(np.ndarray, name)))
for name in ("sum", "mean", "max"):
    setattr(DeviceArray, name, _wrap_function(getattr(np.ndarray, name), "axis", "keepdims"))
for name in (
    *("len", "getitem", "abs", "neg", "pow", "matmul"),
    *("add", "sub", "mul", "truediv", "rmul", "isub", "itruediv"),
):
    setattr(DeviceArray, f"__{name}__", _wrap_function(getattr(np.ndarray, f"__{name}__")))


def _upload(values, dtype=None):
    uploads.append(values.shape)
    return DeviceArray(np.array(values, dtype))


cupy = ModuleType("cupy")
cupy.ndarray, cupy.asarray = DeviceArray, _upload
cupy.lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(as_strided=_wrap_function(np.lib.stride_tricks.as_strided))
)
for names, keywords in (
    ("zeros empty moveaxis dstack einsum", []),
    ("sqrt log square maximum divide", ["out"]),
    ("stack concatenate", ["axis"]),
    ("pad", ["mode"]),
):
    vars(cupy).update(
        {name: _wrap_function(getattr(np, name), *keywords) for name in names.split()}
    )

_MODULES = {
    "cupy": cupy,
    "cupyx.scipy.fft": SimpleNamespace(
        fft2=_wrap_function(fft.fft2), ifft2=_wrap_function(fft.ifft2, "overwrite_x")
    ),
}


def install(monkeypatch):
    """Make `import cupy` return the fake for the duration of one test, and return it."""
    for name, module in _MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    return cupy
