"""The Numba code that updates all areas of one shape in a single pass over memory."""

from collections.abc import Iterable, Sequence

from visattn.model.engines.compiler.expressions import (
    Expression,
    LoopDependence,
    sort_topologically,
)
from visattn.model.engines.compiler.generator import Lines, UpdateEmitter, get_pool_identity
from visattn.model.engines.compiler.layout import BufferView, Layout
from visattn.model.engines.compiler.leaves import DelayedSignal, StateLoad
from visattn.model.engines.compiler.update import PlaneLoop, Update
from visattn.model.engines.numba import vectors


class CellBlock:
    """The variables of `updates` of the same areas, stored as [tile][plane][variable][lane].

    A tile is then one sequential stream of memory, and its pools over features stay in registers.
    Float64 variables are stored apart, each as [plane][pixel].
    """

    def __init__(self, layout: Layout, updates: Sequence[Update]) -> None:
        tiled = layout.tile(updates[0].shape)
        loops = [loop for update in updates for loop in update.loops]
        leaves = [node.leaf for node in sort_topologically(r for loop in loops for r in loop.roots)]
        leaves += [output for loop in loops for output in loop.outputs]
        variables = dict.fromkeys(leaf.signal for leaf in leaves if isinstance(leaf, StateLoad))
        signals = [signal for signal in variables if not layout.is_double(signal)]
        self.record_size = len(signals) * tiled.lane_count
        self.offset = layout.allocate(len(signals) * tiled.size)
        strides = self.record_size, tiled.plane_count * self.record_size, 0
        self.views = {
            signal: BufferView(
                tiled.plane_count,
                tiled.pixel_count,
                self.offset + index * tiled.lane_count,
                *strides,
            )
            for index, signal in enumerate(signals)
        }
        self.views |= {s: layout.allocate_view(s) for s in variables if layout.is_double(s)}


class NumbaUpdateEmitter(UpdateEmitter):
    """Each worker takes a range of tiles, and keeps per-plane values in its own `scratch` table."""

    def __init__(self, layout: Layout, update: Update, roots: Sequence[Expression]) -> None:
        super().__init__(layout, update, roots)
        self._tiled = layout.tile(update.shape)
        used = [o for n in self.nodes if n.dependence & LoopDependence.PIXEL for o in n.operands]
        self._tabulated = list(dict.fromkeys(self.select([*roots, *used], LoopDependence.PLANE)))
        # After the tabulated values, each gated loop has a column that lists its open planes.
        self._column_count = len(self._tabulated) + len(update.loops) - 1
        self.scratch_size = self._tiled.plane_count * self._column_count

    def emit_activity_check(self) -> Lines:
        lines = self.define(self.nodes)
        return [*self.hoisted, *lines, f"return {self.names[self.roots[0]]} != 0"]

    def emit_update(self, block: CellBlock) -> Lines:
        self._block, tiled, read_integer = block, self._tiled, self.layout.read_integer
        uniform = self.define(self.select(self.nodes, LoopDependence.STEP))
        table = self._emit_plane_table()
        tile = [f"pixel = tile * {tiled.lane_count}"]
        for index, loop in enumerate(self.update.loops):
            tile += self._emit_plane_loop(index, loop)
        tile += self.emit_pooled_stores()
        tiles = "range(tiles * worker // worker_count, tiles * (worker + 1) // worker_count)"
        return [
            f"planes = {read_integer(tiled.plane_count) if tiled.plane_count > 1 else 1}",
            f"tiles, stride = {read_integer(tiled.tile_count)}, {read_integer(tiled.stride)}",
            f"pixels = {read_integer(tiled.pixel_count)}",
            f"block = {self.layout.get_pointer(block.offset)}",
            *self.hoisted,
            *uniform,
            *table,
            "stop = False",
            *emit_python_block(f"for tile in {tiles}", tile),
            "return stop",
        ]

    def emit_definition(self, name: str, code: str) -> str:
        return f"{name} = {code}"

    def emit_operation(self, node: Expression, operands: list[str]) -> str:
        operation = {"abs": "fabs"}.get(node.operation, node.operation)
        if operation == "stored":
            return self._convert(operands[0], node)
        if operation == "convert" and node.is_double:
            operation = "convert_double"
        if hasattr(vectors, operation):
            return f"{operation}({', '.join(operands)})"
        if not (node.dependence & LoopDependence.PIXEL and self._tiled.lane_count > 1):
            return f"np.{operation}({', '.join(operands)})"
        function = "map_lanes" if len(operands) == 1 else "map_lane_pairs"
        return f"{function}(np.{operation}, {', '.join(self._convert(o, node) for o in operands)})"

    def emit_load(self, source: StateLoad | DelayedSignal) -> str:
        pointer, index, is_vector = self._get_address(source)
        return f"load({pointer}, {index})" if is_vector else f"{pointer}[{index}]"

    def emit_store(self, target: StateLoad | DelayedSignal, value: str) -> str:
        pointer, index, is_vector = self._get_address(target)
        return (
            f"store({pointer}, {index}, {value})" if is_vector else f"{pointer}[{index}] = {value}"
        )

    def emit_uniform_sample(self, key: str) -> str:
        samples = f"draw_uniform({key}, plane * pixels + pixel)"
        return samples if self._tiled.lane_count > 1 else f"get_lane({samples}, 0)"

    def emit_stop_test(self, condition: str) -> str:
        return f"is_any_lane_true({condition}, pixels - pixel)"

    def _convert(self, value: str, node: Expression) -> str:
        """Return code that converts `value` to a tile in the precision of `node`."""
        if self._tiled.lane_count > 1:
            return f"{'broadcast_double' if node.is_double else 'broadcast'}({value})"
        return f"np.float{64 if node.is_double else 32}({value})"

    def _emit_plane_table(self) -> Lines:
        counters, per_plane = [], self.select(self.nodes, LoopDependence.PLANE)
        row = [f"row = offset_pointer(scratch, plane * {self._column_count})"]
        row += self.define(per_plane)
        row += [f"row[{column}] = {self.names[n]}" for column, n in enumerate(self._tabulated)]
        for index, loop in enumerate(self.update.loops):
            if loop.gates:
                counters.append(f"open_count{index} = 0")
                is_open = " | ".join(f"({self.names[gate]} != 0)" for gate in loop.gates)
                entry = self._get_open_plane(index, f"open_count{index}")
                row += emit_python_block(
                    f"if {is_open}", [f"{entry} = plane", f"open_count{index} += 1"]
                )
        self.defined.update(per_plane)
        return [*counters, *emit_python_block("for plane in range(planes)", row)]

    def _get_open_plane(self, loop_index: int, position: str) -> str:
        return f"scratch[{position} * {self._column_count} + {len(self._tabulated) + loop_index}]"

    def _emit_plane_loop(self, index: int, loop: PlaneLoop) -> Lines:
        required = list(sort_topologically(loop.roots, self.defined))
        per_pixel = self.select(required, LoopDependence.PIXEL)
        preamble = self.define(per_pixel)
        self.defined.update(per_pixel, loop.pools)
        for pool in loop.pools:
            identity = get_pool_identity(pool)
            if loop.gates:
                identity = f"0.0 if open_count{index} < planes else {identity}"
            preamble.append(f"{self.names[pool]} = {self._convert(identity, pool)}")
        body = [
            f"cells = offset_pointer(block, (tile * planes + plane) * {self._block.record_size})",
            f"row = offset_pointer(scratch, plane * {self._column_count})",
            *(f"{self.names[n]} = row[{column}]" for column, n in enumerate(self._tabulated)),
            *self.define(self.select(required, LoopDependence.CELL)),
            *self.emit_effects(loop),
        ]
        if not loop.gates:
            return preamble + emit_python_block("for plane in range(planes)", body)
        body.insert(0, f"plane = int({self._get_open_plane(index, 'position')})")
        return preamble + emit_python_block(f"for position in range(open_count{index})", body)

    def _get_address(self, leaf: StateLoad | DelayedSignal) -> tuple[str, str, bool]:
        """Return a pointer, an index, and whether they address a vector."""
        tiled = self.layout.tile(leaf.signal.shape)
        if isinstance(leaf, StateLoad) and not self.layout.is_double(leaf.signal):
            index = self._block.views[leaf.signal].offset - self._block.offset
            return "cells", str(index), tiled.lane_count > 1
        addends = ["pixel"] if tiled.pixel_count > 1 else []
        if tiled.plane_count > 1:
            addends.append("plane * stride" if addends else "plane")
        if isinstance(leaf, StateLoad):
            words = self.layout.get_pointer(self._block.views[leaf.signal].offset)
            pointer = self.layout.cast_pointer(words, leaf.signal)
        else:
            pointer = self.layout.get_signal_pointer(leaf.signal, leaf.lag)
        return self.hoist(leaf, pointer), " + ".join(addends) or "0", tiled.lane_count > 1


def emit_python_block(header: str, body: Iterable[str]) -> Lines:
    return [f"{header}:", *(f"    {line}" for line in body)]
