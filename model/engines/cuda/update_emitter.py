"""The C code that updates all areas of one shape."""

from collections.abc import Iterable, Sequence

from visattn.model.engines.compiler.expressions import (
    Expression,
    LoopDependence,
    sort_topologically,
)
from visattn.model.engines.compiler.generator import (
    Lines,
    UpdateEmitter,
    emit_scalar_leaf,
    get_pool_identity,
)
from visattn.model.engines.compiler.layout import NO_ARRAY, Layout
from visattn.model.engines.compiler.leaves import DelayedSignal, StateLoad
from visattn.model.engines.compiler.update import PlaneLoop, Update

_TEMPLATES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "multiply_add": "fma({}, {}, {})",
    "power": "pow({}, {})",
    "abs": "fabs({})",
    "sign": "({0} > 0) - ({0} < 0)",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "where": "{} != 0 ? {} : {}",
    "stored": "{}",
    "convert": "{}",
}
_CHUNK_SIZE, _GATED_CHUNK_SIZE = 4, 8  # planes


class LoopInvariantTable:
    """The expressions that depend only on time and parameters, tabulated when an epoch starts.

    They need double precision, which is too slow for every worker to repeat in every step.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._names: dict[str, str] = {}
        self.columns: dict[str, int] = {}

    def read_entry(self, expression: Expression) -> str:
        """Return code that reads `expression` from `invariants`, the current step's row."""
        if isinstance(expression.leaf, float):
            return emit_scalar_leaf(self._layout, expression.leaf)
        names: dict[Expression, str] = {}
        for node in sort_topologically([expression]):
            if node.operation == "leaf":
                code = emit_scalar_leaf(self._layout, node.leaf)
            else:
                code = _emit_c_operation(node, [names[operand] for operand in node.operands])
            names[node] = self._names.setdefault(code, f"u{len(self._names)}")
        return f"invariants[{self.columns.setdefault(names[expression], len(self.columns))}]"

    def emit_row(self) -> Lines:
        """Return code that fills `invariants`."""
        definitions = [f"const double {name} = {code};" for code, name in self._names.items()]
        return [*definitions, *(f"invariants[{i}] = {name};" for name, i in self.columns.items())]


class CudaUpdateEmitter(UpdateEmitter):
    """Each worker takes whole pixels if there are pools over features, and otherwise cells.

    Written variables are stored as [plane][pixel]. Inputs are read where the batch holds them.
    """

    def __init__(
        self, layout: Layout, update: Update, roots: Sequence[Expression], table: LoopInvariantTable
    ) -> None:
        super().__init__(layout, update, roots)
        self._pointers: dict[StateLoad | DelayedSignal, str] = {}
        self._has_plane_loops = any(loop.pools for loop in update.loops)
        tabulated: set[Expression] = set()
        uniform = self.select(self.nodes, LoopDependence.STEP)
        for node in uniform:
            is_excluded = node.is_double or isinstance(node.leaf, DelayedSignal)
            if not is_excluded and tabulated.issuperset(node.operands):
                tabulated.add(node)
        used = {*roots, *(o for node in self.nodes if node not in tabulated for o in node.operands)}
        self._uniform_definitions = [
            self.emit_definition(
                self.names[node],
                table.read_entry(node) if node in tabulated else self.emit_expression(node),
            )
            for node in uniform
            if node in used
        ]

    def emit_activity_check(self) -> Lines:
        result = f"return {self.names[self.roots[0]]} != 0;"
        return [*self.hoisted, *self._uniform_definitions, result]

    def emit_update(self) -> Lines:
        loops, read_integer = self.update.loops, self.layout.read_integer
        if self._has_plane_loops:
            body = [line for loop in loops for line in self._emit_plane_loop(loop)]
            work = emit_c_block("PARALLEL_FOR(pixel, pixels)", body + self.emit_pooled_stores())
        else:
            (loop,) = loops
            body = ["const int plane = cell / pixels, pixel = cell % pixels;"]
            body += self.define(sort_topologically(loop.roots, self.defined))
            work = emit_c_block(
                "PARALLEL_FOR(cell, planes * pixels)", body + self.emit_effects(loop)
            )
        planes, rows, columns = self.update.shape
        return [
            f"const int planes = {read_integer(planes)}, pixels = {read_integer(rows * columns)};",
            *self.hoisted,
            *self._uniform_definitions,
            "bool stop = false;",
            *work,
            "return stop;",
        ]

    def emit_definition(self, name: str, code: str) -> str:
        return f"const {_get_c_type(name)} {name} = {code};"

    def emit_operation(self, node: Expression, operands: list[str]) -> str:
        return _emit_c_operation(node, operands)

    def emit_load(self, source: StateLoad | DelayedSignal) -> str:
        element = self._emit_element(source)
        return f"__ldcg(&{element})" if _is_streamed(source) else element

    def emit_store(self, target: StateLoad | DelayedSignal, value: str) -> str:
        element = self._emit_element(target)
        return f"__stcg(&{element}, {value});" if _is_streamed(target) else f"{element} = {value};"

    def _emit_element(self, source: StateLoad | DelayedSignal) -> str:
        planes, rows, columns = source.signal.shape
        if source not in self._pointers:
            self._pointers[source] = self._emit_pointer(source)
        pointer = self._pointers[source]
        # A pointer that is used once per pixel would occupy registers in the loop over planes.
        if planes > 1:
            pointer = self.hoist(source, f"pin_global_pointer({pointer})")
        elif not self._has_plane_loops:
            pointer = self.hoist(source, pointer)
        element = [["0", "pixel"], ["plane", "cell"]][planes > 1][rows * columns > 1]
        return f"{pointer}[{element}]"

    def _emit_pointer(self, source: StateLoad | DelayedSignal) -> str:
        layout, signal = self.layout, source.signal
        if isinstance(source, DelayedSignal) and source.lag is not None:
            return layout.get_signal_pointer(signal, source.lag)
        if (view := layout.cell_variables.get(signal)) is None:
            layout.inputs[index := layout.add_integers(NO_ARRAY)] = signal
            pointer = f"(context.inputs + integers[{index}])"
        elif view.plane_count == 1:
            pointer = emit_generic_pointer(layout, view.offset)
        else:
            pointer = layout.get_pointer(view.offset)
        return layout.cast_pointer(pointer, signal)

    def emit_uniform_sample(self, key: str) -> str:
        return f"draw_uniform({key}, cell)"

    def emit_stop_test(self, condition: str) -> str:
        return f"{condition} != 0"

    def _emit_plane_loop(self, loop: PlaneLoop) -> Lines:
        required = list(sort_topologically(loop.roots, self.defined))
        per_pixel = self.select(required, LoopDependence.PIXEL)
        per_cell = self.select(required, LoopDependence.CELL)
        preamble = self.define(per_pixel)
        self.defined.update(per_pixel, loop.pools)
        for pool in loop.pools:
            name = self.names[pool]
            preamble.append(f"{_get_c_type(name)} {name} = {get_pool_identity(pool)};")
        # A chunk of planes issues all of its loads first, so that their latencies overlap.
        size = _GATED_CHUNK_SIZE if loop.gates else _CHUNK_SIZE
        prefetched = {n: self.names[n] for n in per_cell if isinstance(n.leaf, StateLoad)}
        per_plane = self.define(self.select(required, LoopDependence.PLANE))
        loads = [f"{name}s[k] = {self.emit_expression(n)};" for n, name in prefetched.items()]
        body = [self.emit_definition(name, f"{name}s[k]") for name in prefetched.values()]
        body += self.define(node for node in per_cell if node not in prefetched)
        body += self.emit_effects(loop)
        if loop.gates:
            is_open = " || ".join(f"{self.names[gate]} != 0" for gate in loop.gates)
            loads = per_plane + emit_c_block(f"if ({is_open})", loads)
            body = emit_c_block(f"if ({is_open})", body)
            body += emit_c_block("else", [self.emit_accumulation(p, "0.0f") for p in loop.pools])
        unrolled = (
            f"UNROLL for (int k = 0; k < {size}; k++) "
            "if (const int plane = first + k, cell = plane * pixels + pixel; plane < planes)"
        )
        chunk = [
            *(f"{_get_c_type(name)} {name}s[{size}] = {{}};" for name in prefetched.values()),
            *emit_c_block(unrolled, loads),
            *emit_c_block(unrolled, per_plane + body),
        ]
        return preamble + emit_c_block(
            f"for (int first = 0; first < planes; first += {size})", chunk
        )


def emit_generic_pointer(layout: Layout, offset: int) -> str:
    """Return code for a pointer to shared memory or to the arena, as `offset` selects."""
    return f"get_generic_pointer(context, integers[{layout.add_integers(offset)}])"


def _is_streamed(source: StateLoad | DelayedSignal) -> bool:
    """Return whether an array bypasses the L1 cache, from which it would evict the small ones."""
    planes, rows, columns = source.signal.shape
    return planes > 1 and rows * columns > 1


def emit_c_block(header: str, body: Iterable[str]) -> Lines:
    return [f"{header} {{", *(f"    {line}" for line in body), "}"]


def _get_c_type(name: str) -> str:
    """Return the type of a variable that `UpdateEmitter` has named."""
    return {"v": "float", "d": "double"}.get(name[0], "auto")


def _emit_c_operation(node: Expression, operands: list[str]) -> str:
    call = f"{node.operation.replace('arc', 'a')}({', '.join(operands)})"
    return _TEMPLATES.get(node.operation, call).format(*operands)
