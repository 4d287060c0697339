"""Digests of Python objects and of the package's code, which are equal between processes."""

import hashlib
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import UUID

import numpy as np

_PACKAGE_DIRECTORY = Path(__file__).parent
_LIBRARY_DIRECTORIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
NUMERICAL_PACKAGES = ("brian2", "numba", "numpy", "pillow", "scipy")
_TRANSIENT_TYPES = (
    type(threading.Lock()),
    type(threading.RLock()),
    weakref.ref,
    weakref.WeakKeyDictionary,
    weakref.WeakValueDictionary,
)
_DATA_TYPES = (bool, int, float, str, list, tuple, dict, np.ndarray)


def hash_file(path: Path) -> str | None:
    """Hash a file's contents. Return None if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


@cache
def hash_installation() -> str:
    """Hash visattn's source code, which users may edit, and the numerical libraries' versions."""
    paths = sorted(
        directory / name
        for directory, _, names in _PACKAGE_DIRECTORY.walk(follow_symlinks=True)
        for name in names
        if name.endswith(".py")
    )
    return hash_object([*map(hash_file, paths), *map(version, NUMERICAL_PACKAGES)])


def hash_object(root: object) -> str:
    """Hash an object's state, as `pickle` sees it, and the user's code that it refers to.

    A function's state includes its closure and the global variables that it uses. Paths are hashed
    by name. An object that cannot be pickled is hashed by its `repr`.
    """
    # The objects are retained, so that no `id` is reused.
    visited: dict[int, tuple[object, str]] = {}

    def visit(value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in visited:
            visited[id(value)] = value, "cycle"
            if isinstance(value, bytes):
                content = value
            elif isinstance(value, set | frozenset):
                content = repr(sorted(map(visit, value))).encode()
            else:
                content = repr([visit(part) for part in _list_parts(value)]).encode()
            visited[id(value)] = value, hashlib.sha256(content).hexdigest()
        return visited[id(value)][1]

    return visit([root])


def _list_parts(value: Any) -> list[Any]:
    """Return the objects that determine `value`."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) is dict:
        return list(value.items())
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return [str(value.dtype), value.shape, value.detach().cpu().double().numpy()]
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype.hasobject else value.tobytes()
        # A subclass may have attributes, such as a Brian2 quantity's unit or a mask.
        subclass_state = None if type(value) is np.ndarray else repr(value)
        return [str(value.dtype), value.shape, content, subclass_state]
    if isinstance(value, type | FunctionType | CodeType | ModuleType):
        return _list_code_parts(value)
    if isinstance(value, property | cached_property | staticmethod | classmethod):
        return [getattr(value, name, None) for name in ("fget", "func", "__func__")]
    if isinstance(value, _TRANSIENT_TYPES):
        return []
    if (numba := sys.modules.get("numba.extending")) and numba.is_jitted(value):
        return [value.py_func, value.targetoptions]  # its pickled state has a random UUID
    if is_dataclass(value) and not _is_user_code(type(value).__module__):
        return [type(value), *(getattr(value, field.name) for field in fields(value))]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return [repr(value)]
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__wrapped__", None)]
    return [_select_state(type(value), part) for part in reduced]


def _select_state(owner: type, part: Any) -> Any:
    """Return a part of `__reduce_ex__`'s result, without cached properties and Brian2's `_id`."""
    if isinstance(part, dict):
        return {
            name: item
            for name, item in part.items()
            if not isinstance(getattr(owner, str(name), None), cached_property)
            and not (name == "_id" and isinstance(item, UUID))
        }
    return list(part) if isinstance(part, Iterator) else part


def _list_code_parts(value: type | FunctionType | CodeType | ModuleType) -> list[Any]:
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, ModuleType):
        return [value.__name__, _is_user_code(value.__name__) and _list_module_parts(value)]
    is_user_code = _is_user_code(value.__module__)
    # A script's module name is its path, which does not affect any result.
    parts: list[Any] = [value.__qualname__, is_user_code or value.__module__]
    if isinstance(value, type):
        members = {
            name: member
            for name, member in vars(value).items()
            if (isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")))
            and not name.startswith("__annotate")  # its closure has `_abc_impl`
        }
        return [*parts, value.__bases__, members] if is_user_code else parts
    if is_user_code or "<locals>" in value.__qualname__:
        parts += [value.__code__, value.__defaults__, value.__kwdefaults__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                parts.append(cell.cell_contents)
    if is_user_code:
        parts += [value.__globals__.get(name) for name in _list_names(value.__code__)]
    return parts


def _list_module_parts(module: ModuleType) -> list[Any]:
    """Return a user's module's file digest, and the code and data that it may have imported."""
    path = getattr(module, "__file__", None)
    members = {
        name: member
        for name, member in vars(module).items()
        if not name.startswith("__")
        and (type(member) in _DATA_TYPES or isinstance(member, type | FunctionType | ModuleType))
    }
    return [path and hash_file(Path(path)), members]


def _list_names(code: CodeType) -> list[str]:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in nested for name in _list_names(each))]


def _is_user_code(module_name: str | None) -> bool:
    """Return whether a module belongs to neither visattn, Python nor an installed library."""
    if str(module_name).endswith(".py"):  # a script's path, which may be `random.py`
        return True
    package = str(module_name).partition(".")[0]
    if package == "visattn" or package in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(str(module_name)), "__file__", None)
    return not (path and path.startswith(_LIBRARY_DIRECTORIES))
