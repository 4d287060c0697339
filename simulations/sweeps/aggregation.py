"""Aggregation of a sweep's batch files into one labelled dataset."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import xarray as xr

from visattn.analysis.sweep import RESERVED_NAMES, Sweep
from visattn.model.parameters import Parameters, get_unit
from visattn.simulations.sweeps.axes import PARAMETER_FIELDS, SAMPLE_DIMENSION
from visattn.simulations.sweeps.ground_truth import (
    describe_criterion,
    parse_stored_ground_truth,
    score_trials,
)
from visattn.simulations.sweeps.plan import DEFAULT_MODEL_OPTIONS, SweepPlan, attach_units
from visattn.simulations.sweeps.point import SweepPoint
from visattn.simulations.sweeps.store import RECORD_DTYPE, SweepStore


def aggregate_batches(store: SweepStore, plan: SweepPlan) -> Sweep:
    """Combine all stored batches. Trials that failed or have not run have an `error`."""
    shape = plan.point_count, len(plan.rows), len(plan.seeds)
    record_fields = RECORD_DTYPE.names or ()
    dtypes = {name: RECORD_DTYPE[name] for name in record_fields} | {"correct": np.dtype(bool)}
    arrays = {name: np.empty(shape, dtype) for name, dtype in dtypes.items()}
    ground_truth = parse_stored_ground_truth(plan.columns, plan.cells)
    cause_codes: dict[str, int] = {}
    versions = defaultdict(set)
    for batch_index in range(len(plan.batches)):
        results, indices = store.read_batch(plan, batch_index), plan.get_trial_indices(batch_index)
        records, row_indices = results.records, indices[1]
        # From the batch's error codes to the sweep's. The extra last element maps -1 to -1.
        code_map = np.full(len(results.causes) + 1, -1)
        for code in np.unique(records["error"][results.is_missing]):
            code_map[code] = cause_codes.setdefault(results.causes[code], len(cause_codes))
        is_correct = score_trials(
            ground_truth[row_indices], records["x"], records["y"], records["found"]
        )
        for name in record_fields:
            arrays[name][indices] = code_map[records[name]] if name == "error" else records[name]
        arrays["correct"][indices] = is_correct & ~results.is_missing
        for package, version in results.versions.items():
            versions[package].add(version)

    has_ground_truth = ~np.isnan(ground_truth[:, 0])
    if not has_ground_truth.all():
        arrays["correct"] = arrays["correct"].astype(np.float32)
        arrays["correct"][:, ~has_ground_truth] = np.nan

    is_noisy, unused_names, has_multiple_fixations = [], [], False
    for point_index in range(plan.point_count):
        point = SweepPoint.from_values(plan.get_point_values(point_index))
        is_noisy.append(point.is_noisy)
        unused_names.append(" ".join(point.unused))
        has_multiple_fixations |= point.parameters.scan.fixations > 1
    if not has_multiple_fixations:
        del arrays["fixations"]
    coordinates, column_headers = _build_coordinates(plan)
    coordinates["has_ground_truth"] = "trial", has_ground_truth
    coordinates["noisy"] = tuple(plan.axes), np.reshape(is_noisy, plan.shape)
    coordinates["unused"] = tuple(plan.axes), np.reshape(unused_names, plan.shape)
    dimensions, full_shape = (*plan.axes, "trial", "seed"), (*plan.shape, *shape[1:])
    data = xr.Dataset(
        {name: (dimensions, values.reshape(full_shape)) for name, values in arrays.items()},
        coordinates,
    )
    swept_names = [name for axis in plan.axes.values() for name in axis]
    settings = (
        DEFAULT_MODEL_OPTIONS | Parameters().by_name() | attach_units(plan.fixed, plan.custom_units)
    )
    details = {
        "swept": swept_names,
        "columns": column_headers,
        "settings": {name: value for name, value in settings.items() if name not in swept_names},
        **plan.equation_details,
        "accuracy": describe_criterion(ground_truth),
        "objects": plan.objects,
        "causes": list(cause_codes),
        "versions": {package: ", ".join(sorted(used)) for package, used in versions.items()},
        "fingerprints": plan.fingerprints,
    }
    return Sweep.from_encoded(data, details)


def _build_coordinates(plan: SweepPlan) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the coordinates, and a map from coordinate name to header for the table's columns."""
    coordinates: dict[str, Any] = {"trial": np.arange(len(plan.rows)), "seed": plan.seeds}
    for (dimension, axis), length in zip(plan.axes.items(), plan.shape, strict=True):
        if dimension == SAMPLE_DIMENSION:
            coordinates[SAMPLE_DIMENSION] = np.arange(length)
        for name, values in axis.items():
            unit = (
                get_unit(PARAMETER_FIELDS[name])
                if name in PARAMETER_FIELDS
                else plan.custom_units.get(name)
            )
            coordinates[name] = dimension, np.array(values), {"units": unit} if unit else {}
    column_headers = {}
    for header, cells in zip(plan.columns, zip(*plan.cells, strict=True), strict=True):
        name = re.sub(r"[\s/]", "_", header).strip(".") or "unnamed"  # a valid netCDF name
        while name in coordinates or name in RESERVED_NAMES:
            name = f"trial_{name}"
        coordinates[name], column_headers[name] = ("trial", np.array(cells, object)), header
    return coordinates, column_headers
