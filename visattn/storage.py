"""netCDF files with attributes for their kind, format version and checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from visattn.errors import VisattnError
from visattn.files import PathName, write_atomically
from visattn.release import VERSION


def write_dataset(
    path: PathName,
    kind: str,
    format_version: int,
    data: xr.Dataset,
    details: dict[str, Any],
    *,
    overwrite: bool,
) -> None:
    """Write `data` and the JSON-serialisable `details` to a file of a `kind`, such as "memory"."""
    data = data.assign_attrs(
        kind=kind,
        format_version=format_version,
        visattn_version=VERSION,
        details=json.dumps(details),
    )
    data.attrs["checksum"] = _compute_checksum(data)
    # A separate attribute, so that every release can verify the first.
    data.attrs["coordinate_checksum"] = _compute_coordinate_checksum(data)
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        # Serialise in memory and copy the bytes. If the disk is full, writing through HDF5 or
        # from a view of its buffer crashes the process.
        temporary_path.write_bytes(bytes(data.to_netcdf(engine="h5netcdf")))


def read_dataset(
    path: PathName, kind: str, format_version: int
) -> tuple[xr.Dataset, dict[str, Any]]:
    """Read and verify a file from `write_dataset`, and return its data and details."""
    if not Path(path).is_file():
        raise VisattnError(f"Cannot read the {kind} {path}: there is no such file.")
    corruption_error = VisattnError(f"{path} is damaged, or is not a visattn {kind}.")
    try:
        # Given a path, HDF5 would lock the file, which fails on some network file systems.
        with Path(path).open("rb") as file:
            data = xr.load_dataset(file, engine="h5netcdf", decode_timedelta=False, lock=False)
        stored_kind, stored_version = data.attrs["kind"], int(data.attrs["format_version"])
        is_intact = data.attrs["checksum"] == _compute_checksum(data)
        if "coordinate_checksum" in data.attrs:
            is_intact &= data.attrs["coordinate_checksum"] == _compute_coordinate_checksum(data)
    except PermissionError as error:
        raise VisattnError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    except Exception as error:  # HDF5 raises many exception types for corrupt files
        raise corruption_error from error
    if stored_kind != kind:
        raise VisattnError(f"{path} holds a {stored_kind}, not a {kind}.")
    if stored_version > format_version:
        raise VisattnError(
            f"{path} has format_version {stored_version}, but this version of visattn reads only "
            f"up to {format_version}. Upgrade visattn."
        )
    if not is_intact:
        raise corruption_error
    return data, json.loads(data.attrs["details"])


def _compute_checksum(data: xr.Dataset) -> str:
    digest = hashlib.sha256(data.attrs["details"].encode())
    for name, variable in sorted(data.data_vars.items(), key=lambda item: str(item[0])):
        digest.update(f"{name}{variable.shape}".encode())
        digest.update(np.ascontiguousarray(variable.values).data)
    return digest.hexdigest()


def _compute_coordinate_checksum(data: xr.Dataset) -> str:
    """Hash the coordinates' values, and each variable's dimensions and attributes."""
    description = {
        str(name): (
            variable.dims,
            {key: str(value) for key, value in variable.attrs.items()},
            variable.values.tolist() if name in data.coords else variable.dtype.name,
        )
        for name, variable in data.variables.items()
    }
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()
