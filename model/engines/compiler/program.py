"""The driver of a compiled simulation: its loops over epochs, rounds and stages, for any target."""

from collections.abc import Collection, Iterable, Sequence

from brian2 import NeuronGroup

from visattn.model.engines.compiler.blocks import CircuitCode
from visattn.model.engines.compiler.generator import CodeGenerator, Lines
from visattn.model.engines.compiler.layout import (
    DESCRIPTOR_SIZE,
    BufferView,
    Header,
    Layout,
    Status,
)
from visattn.model.engines.compiler.schedule import Schedule, Stage
from visattn.model.engines.compiler.update import Update
from visattn.model.engines.request import STOP_EVENT
from visattn.populations.projection import Signal

type Descriptors = dict[Signal, int]  # the index of each signal's descriptor in the integers


class Program[Generator: CodeGenerator]:
    """The `source` that simulates a circuit and samples `record`, and the `layout` of its data.

    Each attribute of type `Descriptors` lists arrays that a request passes in or receives. A
    recording's descriptor is followed by its sample interval. If all `quiescent_signals` start at
    0, the time-blocked stage is skipped until an input can activate it.
    """

    def __init__(
        self,
        code: CircuitCode,
        record: Sequence[Signal],
        double_areas: Collection[NeuronGroup],
        generator_type: type[Generator],
    ) -> None:
        self._schedule = schedule = Schedule(code, record)
        self.layout = layout = Layout(
            generator_type.VECTOR_WIDTH, schedule.ring_buffer_length, double_areas
        )
        self.generator = generator = generator_type(layout)
        self._written: list[Signal] = []
        self.recordings: Descriptors = {}
        for signal in record:
            if not signal.is_constant:
                self.recordings[signal] = layout.add_descriptor(layout.get_buffer(signal))
                layout.add_integers(1)
        blocked_areas = schedule.time_blocked_stage.areas
        self.time_blocked_cell_count = len(blocked_areas[0]) if blocked_areas else 0

        round_lines = []
        for phase in schedule.phases:
            stages = generator.group_stages(phase)
            round_lines += generator.emit_tasks([self._emit_stage(stage) for stage in stages])
        round_lines += generator.READ_STOP
        if blocked_areas:
            round_lines += self._emit_time_blocked_stage(schedule.time_blocked_stage)

        variables = {signal: layout.cell_variables[signal] for signal in self._written}
        delayed = {signal: layout.get_buffer(signal) for signal in schedule.delayed_signals}
        buffered = {s: layout.get_buffer(final) for s, final in schedule.buffered_variables.items()}
        self.quiescent_signals = {s for s in (*variables, *delayed) if s.area in blocked_areas}
        self.initial_variables = self._add_descriptors(variables)
        self.initial_buffers = self._add_descriptors(delayed)
        self.final_variables = self._add_descriptors(variables | buffered)
        self.final_buffers = self._add_descriptors(delayed)
        self.previous_variables = self._add_descriptors(
            {signal: view for signal, view in buffered.items() if STOP_EVENT in signal.area.events}
        )
        self.status_size = Status.NON_FINITE + len(self.final_variables) + len(self.final_buffers)
        self.source = generator.emit_source(self._emit_main(round_lines))

    def _add_descriptors(self, views: dict[Signal, BufferView]) -> Descriptors:
        return {signal: self.layout.add_descriptor(view) for signal, view in views.items()}

    def _emit_main(self, round_lines: Lines) -> Lines:
        """Each epoch drains the pipeline of stages, so that any step can end or start a request."""
        generator, layout, size = self.generator, self.layout, self._schedule.time_block_size
        epoch_start = generator.emit_epoch_start()
        initial = [*self.initial_variables.values(), *self.initial_buffers.values()]
        final = [*self.final_variables.values(), *self.final_buffers.values()]
        status = f"get_output_pointer({generator.WORKER_ARGUMENTS}, {Header.STATUS})"
        flag = f"offset_pointer({status}, {Status.NON_FINITE.value} + index)"
        epoch = [
            f"integers = offset_pointer(integer_rows, epoch * {len(layout.integers)});",
            f"constants = offset_pointer(constant_rows, epoch * {len(layout.constants)});",
            f"start = int({Header.EPOCH_START});",
            f"end = int({Header.EPOCH_STOP});",
            *epoch_start,
            generator.BARRIER,
            "first = start;",
            *generator.emit_block(
                "while", f"first < end + {size}", [*round_lines, f"first += {size};"]
            ),
            generator.BARRIER,
            *generator.emit_block("if", "is_stopped", ["break;"]),
        ]
        summary = [
            f"{status}[{Status.STEP_COUNT.value}] = end - {Header.FIRST_STEP};",
            f"{status}[{Status.IS_STOPPED.value}] = is_stopped;",
        ]
        ring_index = layout.get_ring_index
        return [
            *self._emit_transfers("load_array", initial, ring_index(str(Header.FIRST_STEP), -1)),
            *generator.emit_loop("epoch", 0, Header.EPOCH_COUNT, epoch),
            *self._emit_transfers("store_array", final, ring_index("end", -1), flag),
            *self._emit_transfers(
                "store_array", self.previous_variables.values(), ring_index("end", -2), status
            ),
            generator.BARRIER,
            *generator.emit_block("if", "worker == 0", summary),
        ]

    def _emit_transfers(self, function: str, indices: Iterable[int], *arguments: str) -> Lines:
        """Return a loop that calls `function` for consecutive descriptors."""
        if not (indices := list(indices)):
            return []
        descriptor = f"offset_pointer(integers, {indices[0]} + index * {DESCRIPTOR_SIZE})"
        call = ", ".join([self.generator.WORKER_ARGUMENTS, descriptor, *arguments])
        return self.generator.emit_loop("index", 0, len(indices), [f"{function}({call});"])

    def _emit_stage(self, stage: Stage) -> Lines:
        """Advance a stage to step `first` plus its lookahead."""
        if self._schedule.is_sink(stage):
            return self._emit_sink_stage(stage)
        generator, size = self.generator, self._schedule.time_block_size
        calls = []
        for areas in stage.group_by_shape():
            update = Update(self._schedule, self.layout, areas, 1)
            self._written += update.written
            calls += generator.define_updates([update])
        step = [*generator.emit_stop_check(" | ".join(calls)), *self._emit_outputs(stage)]
        start = f"max(first + {stage.lookahead_steps - size}, start)"
        return generator.emit_loop(
            "step", start, f"min(first + {stage.lookahead_steps}, end)", step
        )

    def _emit_sink_stage(self, stage: Stage) -> Lines:
        """Advance a stage that projects nowhere to step `first`, in one pass per shape."""
        generator, size = self.generator, self._schedule.time_block_size
        steps, lines = (f"max(first - {size}, start)", "min(first, end)"), []
        for areas in stage.group_by_shape():
            lines += self._emit_time_block(areas, *steps)[0]
        if outputs := self._emit_outputs(stage):
            lines += generator.emit_loop("step", *steps, [*generator.TASK_BARRIER, *outputs])
        return [*lines, *generator.TASK_BARRIER]

    def _emit_time_block(
        self, areas: Sequence[NeuronGroup], start: str, stop: str
    ) -> tuple[Lines, Update]:
        """Take a whole block of steps from `start` in one pass, or else single steps to `stop`."""
        generator, size = self.generator, self._schedule.time_block_size
        updates = [
            Update(self._schedule, self.layout, areas, n) for n in sorted({1, size}, reverse=True)
        ]
        self._written += updates[0].written
        *block_calls, step_call = generator.define_updates(updates)
        lines = generator.emit_loop("step", start, stop, generator.emit_stop_check(step_call))
        for call in block_calls:
            whole_block = [f"step = {start};", f"{call};"]
            lines = [
                *generator.emit_block("if", f"{start} + {size} == {stop}", whole_block),
                *generator.emit_block("else", "", lines),
            ]
        return lines, updates[0]

    def _emit_time_blocked_stage(self, stage: Stage) -> Lines:
        """Advance the stage from step `first`, on all workers."""
        generator, size = self.generator, self._schedule.time_block_size
        steps = "step", "first", f"min(first + {size}, end)"
        lines, update = self._emit_time_block(stage.areas, *steps[1:])
        lines = [
            "step = first;",
            f"is_quiescent = is_quiescent and not {generator.define_activity_check(update)};",
            # An epoch's first round always runs, so that 0 / 0 is detected.
            *generator.emit_block("if", "first == start or not is_quiescent", lines),
            generator.BARRIER,
        ]
        if outputs := self._emit_outputs(stage):
            lines += generator.emit_tasks([generator.emit_loop(*steps, outputs)])
        return generator.emit_block("if", "first < end", lines)

    def _emit_outputs(self, stage: Stage) -> Lines:
        calls = []
        for signal, index in self.recordings.items():
            if signal.area in stage.areas:
                sample = "double_sample" if self.layout.is_double(signal) else "sample"
                function = f"record_{'spikes' if signal.is_spikes else sample}"
                calls.append(
                    f"{function}({self.generator.WORKER_ARGUMENTS}, "
                    f"offset_pointer(integers, {index}), {self.layout.get_ring_index('step')}, "
                    f"step - {Header.FIRST_STEP});"
                )
        return self.generator.emit_outputs(self._schedule.get_derived_signals(stage), calls)
