"""A request as the arrays that a program reads, and the program's outputs as a result."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from visattn.model.circuit import Circuit
from visattn.model.engines.compiler.layout import DESCRIPTOR_SIZE, Header, Status
from visattn.model.engines.compiler.program import Program
from visattn.model.engines.request import (
    CircuitState,
    SimulationRequest,
    SimulationResult,
    get_recording_shape,
)
from visattn.populations.projection import Signal

type InputArray = np.ndarray | None  # None stands for float32 zeros


class _GivenInput(NamedTuple):
    """A signal that is, or derives from, an epoch's input at `key_index`, and its references."""

    signal: Signal
    key_index: int
    indices: list[int]
    flag_index: int | None


class _InputPlan(NamedTuple):
    default_arrays: dict[int, InputArray]
    constants: np.ndarray
    given_inputs: list[_GivenInput]


class Packer:
    """Packs requests for one program, with the circuit's own values wherever they give none."""

    def __init__(self, circuit: Circuit, program: Program) -> None:
        self.program = program
        self.integers = np.array(program.layout.integers, np.int64)
        self.constants = np.array(program.layout.constants, np.float64)
        # Names and shapes are looked up for every request, and `Signal` derives them each time.
        self.final_variables = [
            (str(s), self.get_word_shape(s), i) for s, i in program.final_variables.items()
        ]
        self.previous_variables = [(str(s), s, i) for s, i in program.previous_variables.items()]
        self.unchanging_variables = {
            str(s): s.get_value({})
            for s in circuit.state_variables
            if s not in program.final_variables
        }
        self.state_names = {str(signal) for signal in circuit.state_variables}
        descriptors = program.final_variables, program.final_buffers, program.previous_variables
        self.double_outputs = {
            i for each in descriptors for s, i in each.items() if program.layout.is_double(s)
        }
        self._defaults: dict[Signal, InputArray] = {}
        self._input_plans: dict[tuple[Signal, ...], _InputPlan] = {}

    @cached_property
    def initial_variables(self) -> list[tuple[str, Signal, int, InputArray]]:
        """Each written variable's name, signal, descriptor index and value in the circuit."""
        variables = self.program.initial_variables.items()
        return [(str(s), s, index, self.get_default(s)) for s, index in variables]

    def get_default(self, signal: Signal) -> InputArray:
        if signal not in self._defaults:
            values = signal.get_value({})
            self._defaults[signal] = self.convert_values(signal, values if values.any() else 0.0)
        return self._defaults[signal]

    def get_input_plan(self, keys: tuple[Signal, ...]) -> _InputPlan:
        """Return where each input comes from, in an epoch whose `inputs` have these `keys`."""
        if plan := self._input_plans.get(keys):
            return plan
        layout, given = self.program.layout, {}
        plan = _InputPlan(dict.fromkeys(layout.inputs), self.constants.copy(), [])
        for index, signal in layout.inputs.items():
            # The constant says whether the input is non-zero, for `build_activity_predicate`.
            flag_index = layout.constant_indices.get(signal)
            if key := next((key for key in (signal, signal.root) if key in keys), None):
                if signal not in given:
                    given[signal] = _GivenInput(signal, keys.index(key), [], flag_index)
                given[signal].indices.append(index)
            else:
                plan.default_arrays[index] = self.get_default(signal)
                if flag_index is not None:
                    plan.constants[flag_index] = plan.default_arrays[index] is not None
        plan.given_inputs.extend(given.values())
        return self._input_plans.setdefault(keys, plan)

    def get_word_shape(self, signal: Signal) -> tuple[int, ...]:
        planes, rows, columns = signal.shape
        return planes, rows, columns * self.program.layout.get_word_count(signal)

    def convert_values(self, signal: Signal, values: np.ndarray | float) -> InputArray:
        """Return contiguous float32 words, which are `values` itself if possible."""
        is_double = self.program.layout.is_double(signal)
        if not (is_double or isinstance(values, np.ndarray) or values):
            return None
        if np.shape(values) != (shape := signal.shape):
            values = np.broadcast_to(values, shape)
        if is_double:
            return np.ascontiguousarray(values, np.float64).view(np.float32)
        return np.ascontiguousarray(values, np.float32)


class PackedRequest:
    """A row of `integers` and `constants` per epoch, which lack only the array references.

    `initial_arrays`, each epoch's entry of `input_arrays`, and `output_shapes` are keyed by the
    index at which the engine must store that reference.
    """

    def __init__(self, packer: Packer, request: SimulationRequest) -> None:
        self.packer, self.request = packer, request
        program, state = packer.program, request.initial_state
        row = packer.integers.copy()
        self.initial_arrays: dict[int, np.ndarray] = {}
        initial = [
            (signal, index, default)
            if name not in state.variables
            else (signal, index, packer.convert_values(signal, state.variables[name]))
            for name, signal, index, default in packer.initial_variables
        ]
        if state.delay_buffers:
            initial += [
                (signal, index, packer.convert_values(signal, state.delay_buffers[signal]))
                for signal, index in program.initial_buffers.items()
                if signal in state.delay_buffers
            ]
        is_quiescent = True
        for signal, index, array in initial:
            if array is not None and (
                not program.layout.is_double(signal) or array.view("u8").any()
            ):
                self.initial_arrays[index] = array
                is_quiescent &= signal not in program.quiescent_signals
        row[: Header.STATUS] = len(request.epochs), state.step, 0, 0, request.seed, is_quiescent

        names = request.final_state_names
        self.output_shapes: dict[int, tuple[int, ...]] = {Header.STATUS: (program.status_size,)}
        for name, shape, index in packer.final_variables:
            # A program flags NaN in single words, so `unpack` tests float64 variables again.
            if names is None or name in names or index in packer.double_outputs:
                self.output_shapes[index] = shape
        for name, signal, index in packer.previous_variables:
            if names is None or name in names:
                self.output_shapes[index] = packer.get_word_shape(signal)
        if names is None:
            self.output_shapes |= {
                i: packer.get_word_shape(s) for s, i in program.final_buffers.items()
            }
        for signal, index in program.recordings.items():
            row[index + DESCRIPTOR_SIZE] = interval = request.record[signal]
            self.output_shapes[index] = get_recording_shape(signal, request.step_count, interval)

        self.integers = row[None].repeat(len(request.epochs), axis=0)
        self.constants = np.empty((len(request.epochs), len(packer.constants)))
        self.input_arrays: list[dict[int, InputArray]] = []
        # Epochs with the same value get the same array, so that it is copied once.
        converted: dict[tuple[int, int], InputArray] = {}
        step, constant_indices = state.step, program.layout.constant_indices
        for epoch, integers, constants in zip(
            request.epochs, self.integers, self.constants, strict=True
        ):
            integers[Header.EPOCH_START], step = step, step + epoch.step_count
            integers[Header.EPOCH_STOP] = step
            plan, values = packer.get_input_plan(tuple(epoch.inputs)), [*epoch.inputs.values()]
            constants[:] = plan.constants
            for parameter, value in epoch.constants.items():
                if parameter in constant_indices:
                    constants[constant_indices[parameter]] = value
            self.input_arrays.append(arrays := plan.default_arrays.copy())
            for signal, key_index, indices, flag_index in plan.given_inputs:
                if (key := (indices[0], id(values[key_index]))) not in converted:
                    given = epoch.inputs.get(signal)
                    given = signal.get_value(epoch.inputs) if given is None else given
                    converted[key] = packer.convert_values(signal, given)
                for index in indices:
                    arrays[index] = converted[key]
                if flag_index is not None:
                    constants[flag_index] = converted[key] is not None

    def unpack(self, outputs: Mapping[int, np.ndarray]) -> SimulationResult:
        """Build the result from the arrays that the program wrote, keyed as `output_shapes`."""
        packer, request, program = self.packer, self.request, self.packer.program
        doubles = {i: outputs[i].view(np.float64) for i in packer.double_outputs if i in outputs}
        outputs = {**outputs, **doubles}
        status = outputs[Header.STATUS].tolist()
        step_count = int(status[Status.STEP_COUNT])
        variables = {name: outputs[i] for name, _, i in packer.final_variables if i in outputs}
        buffers = {s: outputs[i] for s, i in program.final_buffers.items() if i in outputs}
        previous = {
            name: outputs[index]
            if step_count > 1
            else np.broadcast_to(
                request.initial_state.variables.get(name, s.get_value({})), s.shape
            )
            for name, s, index in packer.previous_variables
            if index in outputs
        }
        traces, spikes = {}, {}
        for signal, interval in request.record.items():
            sample_count = get_recording_shape(signal, step_count, interval)[0]
            if signal.is_constant:
                traces[signal] = request.sample_constant(signal, step_count)
            elif signal.is_spikes:
                words = outputs[program.recordings[signal]][:sample_count]
                spikes[signal.area.name] = _unpack_spikes(words)
            else:
                traces[signal] = outputs[program.recordings[signal]][:sample_count]
        flags: Sequence[float] = status[Status.NON_FINITE :]
        return SimulationResult(
            step_count,
            bool(status[Status.IS_STOPPED]),
            CircuitState(
                request.initial_state.step + step_count,
                packer.unchanging_variables | variables,
                buffers,
            ),
            previous,
            traces,
            spikes,
            tuple(
                name
                for (name, _, index), flag in zip(packer.final_variables, flags, strict=False)
                if flag
                and name in packer.state_names
                and not (index in doubles and np.isfinite(doubles[index]).all())
            ),
        )


def _unpack_spikes(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the step and the cell of each set bit in an array shaped (steps, words)."""
    words = words.view(np.uint32)
    steps, columns = words.nonzero()
    bits = np.unpackbits(words[steps, columns].view(np.uint8), bitorder="little")
    word, bit = np.divmod(np.flatnonzero(bits), 32)
    return steps[word], columns[word] * 32 + bit
