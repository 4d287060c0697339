"""Projections as stock `Synapses`. Exported scripts contain this module, so it imports no visattn.

No two synapses or cells write one variable except through `(summed)`, so the network has no race on
a GPU, and no Python loop on Brian2's NumPy target.
"""

from collections.abc import Mapping
from itertools import count
from math import ceil, prod
from typing import Any

import numpy as np
from brian2 import Group, Network, NeuronGroup, Synapses


class NetworkBuilder:
    """Adds relay groups, which compute a signal at the end of a step, and their synapses.

    `shapes` has each group's (planes, rows, columns) by name, and `weights` is the namespace of
    the projections. A relay's only variable is `r`.
    """

    MAX_FAN_IN = 32  # of one stage of a maximum, which reads each input as a linked variable

    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]], weights: Mapping[str, float], first_order: int
    ) -> None:
        self.network, self.shapes, self.weights = Network(name="network"), dict(shapes), weights
        self.orders = count(first_order)  # in the slot "end", so that stages run as declared

    def project(
        self, relay: Group, target: Group, variable: str, name: str, unit: str = "1"
    ) -> None:
        """Add the relay's rate, times the weight for `name`, to an input before the next step.

        The target's equations make the input a drive, a gain or a suppression. A relay of one plane
        reaches all planes, and one of one location all locations.
        """
        i = np.broadcast_to(self.get_indices(relay), self.shapes[target.name])
        j = self.get_indices(target)
        synapses = self.connect(relay, target, i, j, namespace=self.weights, name=name)
        code = f"{variable}_post += {name}_weight * r_pre * {unit}"
        synapses.run_regularly(code, when="before_start", order=-1)

    def copy(self, source: Group, expression: str, name: str, when: str = "end") -> NeuronGroup:
        """Return a relay of `expression`, in which the source's variables end in `_pre`."""
        relay, cells = self.add_relay(self.shapes[source.name], name), self.get_indices(source)
        model = f"r_post = {expression} : 1 (summed)"
        options = {"namespace": source.namespace, "name": f"{name}_synapses"}
        synapses = self.connect(source, relay, cells, cells, model, **options)
        updater = synapses.summed_updaters["r_post"]
        updater.when, updater.order = when, next(self.orders) if when == "end" else -3
        return relay

    def mix(self, source: Group, matrix: np.ndarray, name: str, axis: int = 0) -> NeuronGroup:
        """Return a relay of weighted sums along one axis, by default over the planes."""
        shape = list(self.shapes[source.name])
        shape[axis] = len(matrix)
        relay, (rows, columns) = self.add_relay(tuple(shape), name), matrix.nonzero()
        i = np.moveaxis(self.get_indices(source), axis, 0)[columns]
        j = np.moveaxis(self.get_indices(relay), axis, 0)[rows]
        weights = np.broadcast_to(matrix[rows, columns, None, None], i.shape)
        if len(rows):
            self.add_weighted_sum(source, relay, i, j, weights, r="r")
        return relay

    def blur(self, source: Group, taps: np.ndarray, name: str) -> NeuronGroup:
        """Return a relay of each plane's correlation with `taps`, vertical and then horizontal."""
        for axis, stage_name in ((1, f"{name}_vertical"), (2, name)):
            size = self.shapes[source.name][axis]
            offsets = enumerate(taps, -(len(taps) // 2))
            matrix = np.sum([tap * np.eye(size, k=offset) for offset, tap in offsets], axis=0)
            source = self.mix(source, matrix, stage_name, axis)
        return source

    def pool(self, source: Group, by: str, over: str, name: str) -> NeuronGroup:
        """Return a relay of the "max" or "sum", over "features" or over "space"."""
        planes, rows, columns = self.shapes[source.name]
        cells = self.get_indices(source).reshape(planes, -1)
        shape: tuple[int, ...] = (1, rows, columns)
        if over == "space":
            cells, shape = cells.T, (planes, 1, 1)
        relay = self.add_relay(shape, name)
        if by == "sum":
            j = np.indices(cells.shape)[1]
            self.add_weighted_sum(source, relay, cells, j, np.ones(cells.shape), r="r")
            return relay
        while len(cells) > self.MAX_FAN_IN:
            # Each stage reduces groups of rows. Repeating a row does not change a maximum.
            group_count, width = ceil(len(cells) / self.MAX_FAN_IN), cells.shape[1]
            padded = np.resize(cells, (ceil(len(cells) / group_count), group_count * width))
            stage = self.add_relay((group_count, width), f"{name}_of_{group_count}")
            self.add_max_pool(source, stage, padded, r="r")
            source, cells = stage, self.get_indices(stage)
        self.add_max_pool(source, relay, cells, r="r")
        return relay

    def add_weighted_sum(
        self, source: Group, target: Group, i: Any, j: Any, weights: np.ndarray, **sums: str
    ) -> None:
        """Set variables of the target to weighted sums of variables of the source."""
        lines = [f"{total}_post = sum_weight * {x}_pre : 1 (summed)" for total, x in sums.items()]
        model = "\n".join(["sum_weight : 1 (constant)", *lines])
        synapses = self.connect(source, target, i, j, model, name=f"{target.name}_synapses")
        synapses.sum_weight = np.resize(weights, len(synapses))
        for updater in synapses.summed_updaters.values():
            updater.when, updater.order = "end", next(self.orders)

    def add_max_pool(self, source: Group, target: Group, cells: np.ndarray, **maxima: str) -> None:
        """Set variables of each target cell to maxima over its column of `cells`."""
        code = []
        for number, row in enumerate(cells):
            index, values = f"{source.name}_index_{number}", self.locate_cells(source, row)
            target.variables.add_array(index, len(target), values=values, dtype=np.int32)
            for peak, variable in maxima.items():
                link = f"{source.name}_{variable}_{number}"
                target.variables.add_reference(link, source, variable, index=index)
                code.append(f"{peak} = clip({link}, {peak}, inf)" if number else f"{peak} = {link}")
        self.schedule_code(target, *code)

    def add_relay(self, shape: tuple[int, ...], name: str) -> NeuronGroup:
        relay = NeuronGroup(prod(shape), "r : 1", name=name)
        self.shapes[name] = shape
        self.network.add(relay)
        return relay

    def connect(
        self, source: Group, target: Group, i: Any, j: Any, model: str = "", **options: Any
    ) -> Synapses:
        synapses = Synapses(source, target, model, **options)
        synapses.connect(i=self.locate_cells(source, i), j=self.locate_cells(target, j))
        self.network.add(synapses)
        return synapses

    def schedule_code(self, group: Group, *code: str) -> None:
        """Run `code` after all areas' updates, and after all code scheduled so far."""
        group.run_regularly("\n".join(code), when="end", order=next(self.orders))

    def get_indices(self, group: Group) -> np.ndarray:
        return np.arange(len(group)).reshape(self.shapes[group.name])

    def locate_cells(self, group: Group, cells: np.ndarray) -> np.ndarray:
        """Return `cells` as a flat array of indices into `group`."""
        return cells.astype(np.int32).ravel()
