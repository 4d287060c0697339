"""What a target must provide to turn a `Program` into source code."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import ClassVar

from visattn.model.engines.compiler.expressions import (
    Expression,
    LoopDependence,
    sort_topologically,
)
from visattn.model.engines.compiler.layout import Header, Layout
from visattn.model.engines.compiler.leaves import (
    DelayedSignal,
    ParameterReference,
    RandomSample,
    StateLoad,
    StepIndex,
)
from visattn.model.engines.compiler.schedule import Stage
from visattn.model.engines.compiler.update import PlaneLoop, Update
from visattn.populations.projection import Signal

type Lines = list[str]


class CodeGenerator(ABC):
    """A target's syntax, its division of work among workers, and its loops over cells.

    Simple statements end with a semicolon, and are the same text on every target. A target's
    runtime defines `offset_pointer`, `wait_at_barrier`, `load_array`, `store_array`,
    `as_doubles`, `record_sample`, `record_double_sample` and `record_spikes`. Functions that share
    their work among the current workers take `WORKER_ARGUMENTS` first.
    """

    VECTOR_WIDTH: ClassVar[int]
    WORKER_ARGUMENTS: ClassVar[str]
    BARRIER: ClassVar[str]
    TASK_BARRIER: ClassVar[Lines]  # waits for the workers that share one task of `emit_tasks`
    READ_STOP: ClassVar[Lines]  # updates `end` and `is_stopped` after a barrier

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.functions: list[str] = []

    @abstractmethod
    def emit_block(self, keyword: str, condition: str, body: Iterable[str]) -> Lines:
        """Return an `if`, `while` or `else` statement."""

    @abstractmethod
    def emit_loop(self, index: str, start: object, stop: object, body: Iterable[str]) -> Lines:
        """Return a loop in which `index` runs from `start` up to `stop`."""

    @abstractmethod
    def define_updates(self, updates: Sequence[Update]) -> list[str]:
        """Define a function for each update of the same areas, and return the calls.

        A call is true if one of the worker's cells has the stop event.
        """

    @abstractmethod
    def define_activity_check(self, update: Update) -> str:
        """Define a function for `Update.build_activity_predicate`, and return the call."""

    @abstractmethod
    def emit_stop_check(self, call: str) -> Lines:
        """Return code that makes `step` the last one if `call` is true for any worker."""

    @abstractmethod
    def emit_outputs(self, signals: Sequence[Signal], recording_calls: Lines) -> Lines:
        """Return code that computes derived `signals` and records, after a step's update."""

    @abstractmethod
    def group_stages(self, phase: Sequence[Stage]) -> list[Stage]:
        """Return the stages of a phase, ordered or merged for this target."""

    @abstractmethod
    def emit_tasks(self, tasks: Sequence[Lines]) -> Lines:
        """Return code that runs independent `tasks`, and waits for all of them."""

    @abstractmethod
    def emit_epoch_start(self) -> Lines:
        """Return code that prepares the inputs of the epoch from `start` to `end`."""

    @abstractmethod
    def emit_source(self, body: Lines) -> str:
        """Return the complete program, whose entry point `run` executes `body`."""


class UpdateEmitter(ABC):
    """Emits the function for one `Update`, with each expression in the outermost possible loop."""

    def __init__(self, layout: Layout, update: Update, roots: Sequence[Expression]) -> None:
        self.layout, self.update, self.roots = layout, update, roots
        self.nodes = list(sort_topologically(roots))
        self.names = {
            node: f"{'d' if node.is_double else 'v'}{index}"
            for index, node in enumerate(self.nodes)
        }
        self.defined = set(self.select(self.nodes, LoopDependence.STEP))
        self.hoisted: Lines = []
        self.hoisted_names: dict[Hashable, str] = {}

    @abstractmethod
    def emit_definition(self, name: str, code: str) -> str:
        """Return the statement that defines a local variable."""

    @abstractmethod
    def emit_operation(self, node: Expression, operands: list[str]) -> str: ...

    @abstractmethod
    def emit_load(self, source: StateLoad | DelayedSignal) -> str: ...

    @abstractmethod
    def emit_store(self, target: StateLoad | DelayedSignal, value: str) -> str: ...

    @abstractmethod
    def emit_uniform_sample(self, key: str) -> str: ...

    @abstractmethod
    def emit_stop_test(self, condition: str) -> str: ...

    @staticmethod
    def select(nodes: Iterable[Expression], dependence: LoopDependence) -> list[Expression]:
        return [node for node in nodes if node.dependence == dependence]

    def define(self, nodes: Iterable[Expression]) -> Lines:
        return [self.emit_definition(self.names[n], self.emit_expression(n)) for n in nodes]

    def hoist(self, key: Hashable, code: str) -> str:
        """Return a variable for loop-invariant `code`, defined once per `key`."""
        if key not in self.hoisted_names:
            self.hoisted_names[key] = name = f"invariant{len(self.hoisted_names)}"
            self.hoisted.append(self.emit_definition(name, code))
        return self.hoisted_names[key]

    def emit_expression(self, node: Expression) -> str:
        match node.leaf:
            case RandomSample(lag=lag, stream=stream) as sample:
                key = f"make_rng_key({Header.SEED}, step + {lag}, {stream})"
                return self.emit_uniform_sample(self.hoist(sample, key))
            case StateLoad() | DelayedSignal() as source:
                return self.emit_load(source)
            case None:
                return self.emit_operation(node, [self.names[o] for o in node.operands])
        return emit_scalar_leaf(self.layout, node.leaf)

    def emit_accumulation(self, pool: Expression, value: str) -> str:
        function = {"pool_max": "larger", "pool_sum": "add"}[pool.operation]
        return f"{self.names[pool]} = {function}({value}, {self.names[pool]});"

    def emit_effects(self, loop: PlaneLoop) -> Lines:
        """Return the end of a loop's body: its reductions, stores and stop tests."""
        names = self.names
        return [
            *(self.emit_accumulation(pool, names[pool.operands[0]]) for pool in loop.pools),
            *(self.emit_store(output, names[node]) for output, node in loop.outputs.items()),
            *(f"stop |= {self.emit_stop_test(names[node])};" for node in loop.stop_conditions),
        ]

    def emit_pooled_stores(self) -> Lines:
        outputs = self.update.pooled_outputs.items()
        return [self.emit_store(output, self.names[node]) for output, node in outputs]


def emit_scalar_leaf(layout: Layout, leaf: Hashable) -> str:
    """Return code for a number, a run-time parameter or the time, in double precision."""
    match leaf:
        case float(number):
            return "INFINITY" if number == float("inf") else repr(number)
        case ParameterReference():
            return layout.read_constant(leaf)
        case StepIndex(lag, dt):
            return f"(step + {lag}) * {layout.read_constant(dt) if dt else 1.0}"
    raise AssertionError(leaf)


def get_pool_identity(pool: Expression) -> str:
    """Return code for the value of a pool over no planes."""
    return "-INFINITY" if pool.operation == "pool_max" else "0.0"
