"""An area: a Brian2 neuron group laid out as feature planes over space."""

from collections.abc import Mapping
from math import prod
from typing import Any

from brian2 import Clock, Equations, NeuronGroup
from brian2.codegen.runtime.numpy_rt import NumpyCodeObject

type Shape = tuple[int, int, int]  # planes, rows, columns


class Area(NeuronGroup):
    """A `NeuronGroup` whose cells, in index order, fill an array of `shape`.

    A retinotopic map has one plane, and a non-retinotopic area has one row and column.
    `constants` gives the values of the equations' free identifiers. Other keywords go to
    `NeuronGroup`.
    """

    def __init__(
        self,
        name: str,
        shape: Shape,
        equations: str | Equations,
        constants: Mapping[str, Any],
        clock: Clock,
        **options: Any,
    ) -> None:
        self.shape = shape
        options.setdefault("method", "euler")
        options.setdefault("codeobj_class", NumpyCodeObject)  # needs no C++ compiler
        super().__init__(
            prod(shape), equations, namespace=dict(constants), clock=clock, name=name, **options
        )


def get_shape(group: NeuronGroup) -> Shape:
    """Return an area's shape. A plain `NeuronGroup` counts as one plane per cell."""
    return group.shape if isinstance(group, Area) else (len(group), 1, 1)
