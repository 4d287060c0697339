"""A projection, expanded into stock Brian2 `Synapses` with one weight for each pair of cells."""

from collections import ChainMap
from math import prod

import numpy as np
from brian2 import Synapses
from scipy import sparse

from visattn.errors import VisattnError
from visattn.populations.area import Shape, get_shape
from visattn.populations.patterns import Blur, MixFeatures, Pattern, Pool
from visattn.populations.projection import LAST, Projection

MAX_SYNAPSES = 50_000_000  # at about 50 bytes each while they are made


def is_weighted_sum(projection: Projection) -> bool:
    """Return whether the projection is a weighted sum of cells, which a maximum is not."""
    return all(
        isinstance(pattern, Blur | MixFeatures)
        or (isinstance(pattern, Pool) and pattern.by == "sum")
        for pattern in projection.source.patterns
    )


def expand_projection(projection: Projection) -> Synapses:
    """Return synapses with weights `w` that replace the projection, and deactivate it."""
    if not is_weighted_sum(projection):
        raise VisattnError(
            f"{projection.name} is not a weighted sum of cells, so synapses cannot replace it."
        )
    source, target = projection.source, projection.target
    weights = _build_weight_matrix(projection).tocoo()
    options = {"codeobj_class": target.area.codeobj_class}
    synapses = Synapses(
        source.area,
        target.area,
        "w : 1\nsent : 1",
        namespace=ChainMap(source.area.namespace, target.area.namespace),
        clock=target.area.clock,
        name=f"{projection.name}_synapses",
        **options,
    )
    if weights.nnz:
        synapses.connect(i=weights.col, j=weights.row)
        synapses.variables["w"].set_value(weights.data)
    else:
        synapses.active = False
    # Brian2's flag (summed) would let only one projection end in each input.
    read_schedule = (
        {"when": "before_start", "order": -2}
        if source.is_constant
        else {"when": "end", "order": LAST}
    )
    synapses.run_regularly(f"sent = w * {source.variable}_pre", **read_schedule, **options)
    target.area.run_regularly(f"{target.variable} = 0", when="before_start", order=-2, **options)
    synapses.run_regularly(
        f"{target.variable}_post += sent", when="before_start", order=-1, **options
    )
    projection.active = False
    return synapses


def _build_weight_matrix(projection: Projection) -> sparse.sparray:
    """Return the matrix from source cells to target cells, a Kronecker product over the axes."""
    shape = get_shape(projection.source.area)
    axes = [sparse.eye_array(size) for size in shape]
    for pattern in projection.source.patterns:
        axes = [
            after @ before
            for after, before in zip(_get_axis_matrices(pattern, shape), axes, strict=True)
        ]
        shape = pattern.shape_after(shape)
    axes = [
        axis if axis.shape[0] == size else sparse.csr_array(np.ones((size, 1))) @ axis
        for axis, size in zip(axes, projection.target.shape, strict=True)
    ]
    planes, rows, columns = map(sparse.csr_array, axes)
    if (count := prod(axis.nnz for axis in (planes, rows, columns))) > MAX_SYNAPSES:
        raise VisattnError(
            f"{projection.name} would take {count:,} synapses, and the limit is {MAX_SYNAPSES:,}. "
            "Use a smaller scene or memory."
        )
    weight = 1 if projection.weight is None else projection.weight
    return weight * sparse.kron(planes, sparse.kron(rows, columns, "coo"), "coo")


def _get_axis_matrices(pattern: Pattern, shape: Shape) -> list[sparse.sparray]:
    """Return a pattern's matrices for the planes, the rows and the columns."""
    identities = [sparse.eye_array(size) for size in shape]
    sums = [sparse.csr_array(np.ones((1, size))) for size in shape]
    match pattern:
        case MixFeatures():
            return [sparse.csr_array(pattern.weights), *identities[1:]]
        case Pool(over="features"):
            return [sums[0], *identities[1:]]
        case Pool():
            return [identities[0], *sums[1:]]
    assert isinstance(pattern, Blur)
    taps = dict(enumerate(pattern.taps, -(len(pattern.taps) // 2)))
    blurs = (
        sum(
            tap * sparse.eye_array(size, k=shift)
            for shift, tap in taps.items()
            if abs(shift) < size
        )
        for size in shape[1:]
    )
    return [identities[0], *blurs]
