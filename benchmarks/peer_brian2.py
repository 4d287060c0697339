"""visattn's equations in stock Brian2, with `Synapses` as projections, tuned by hand.

It uses the building blocks of `brian2cpp` and `brian2cuda`, but merges stages that those engines
keep apart, omits `recognition` and `outside`, and runs in single precision. On a CPU, sums and
maxima are `run_regularly` code on synapses, which OpenMP can share among threads.
"""

from collections.abc import Iterable
from typing import Any

import brian2 as b2
import numpy as np
from workload import GRID, TimedTrial, TrialResult, Workload, build_blur_matrices

from visattn.model.engine_cache import ModelOptions
from visattn.model.engines.standalone.builder import NetworkBuilder
from visattn.model.network import EQUATIONS
from visattn.populations.cells import Declaration


def prepare_trial(workload: Workload, step_count: int, thread_count: int) -> TimedTrial:
    """Build the model for `cpp_standalone` in the working directory."""
    # Each thread gets whole rows, so no two write one cell and Brian2's warnings do not apply.
    thread_count = max(divisor for divisor in range(1, thread_count + 1) if GRID[0] % divisor == 0)
    b2.set_device("cpp_standalone", build_on_run=False)
    b2.prefs.devices.cpp_standalone.openmp_threads = thread_count if thread_count > 1 else 0
    b2.prefs.codegen.cpp.extra_compile_args_gcc += ["-fsingle-precision-constant"]
    return build_network(CpuNetworkBuilder(workload, thread_count=thread_count), step_count)


class GpuNetworkBuilder(NetworkBuilder):
    """Builds groups and synapses for a batch of trials. Indices are relative to one trial."""

    def __init__(self, workload: Workload, thread_count: int = 1, trial_count: int = 1) -> None:
        b2.BrianLogger.log_level_error()
        b2.prefs.core.default_float_dtype = np.float32
        b2.defaultclock.dt = workload.parameters.timing.dt * b2.ms
        self.workload, self.thread_count, self.trial_count = workload, thread_count, trial_count
        super().__init__({}, {}, first_order=0)

    def add_area(
        self, cell_count: int, equation_text: str, values: Iterable[tuple[str, Any]] = ()
    ) -> b2.NeuronGroup:
        parameters = self.workload.parameters
        # `Workload.compute_match` has applied the gain for depth.
        onset_ms = parameters.timing.onset
        constants = dict(values, onset=onset_ms, release_onset=onset_ms, depth_gain=0)
        constants |= {"fixation_hold": 0, "cue_visible": 1}
        # A standalone run has no epochs, so the scene appears by a factor in HVA's equations.
        equation_text = equation_text.replace(
            "match = drive *", "match = int(timestep(t, dt) >= timestep(onset, dt)) * drive *"
        )
        for name in constants.keys() & {"tau", "trace_tau", "onset", "release_onset", "release"}:
            constants[name] *= b2.ms
        # The workload has no external input, so `outside` is a constant, not a variable per cell.
        kept_equations = b2.Equations(
            [
                equation
                for name, equation in b2.Equations(equation_text).items()
                if name != "outside"
            ]
        )
        declaration = Declaration(kept_equations, constants | {"outside": 0}, {"method": "euler"})
        equations, constants, options = ModelOptions(spiking=self.workload.spiking).get_cell_type(
            parameters
        )(declaration)
        cells = b2.NeuronGroup(
            self.trial_count * cell_count, equations, namespace=constants, **options
        )
        self.network.add(cells)
        return cells

    def connect(self, source: b2.Group, target: b2.Group, *args: Any, **kwargs: Any) -> b2.Synapses:
        namespace = source.namespace | target.namespace  # for their subexpressions
        return super().connect(source, target, *args, namespace=namespace, **kwargs)

    def add_projection(
        self, source: b2.Group, target: b2.Group, i: np.ndarray, j: np.ndarray, *code: str
    ) -> None:
        """Run `code` on synapses from `i` to `j`, which have distinct targets or run serially."""
        self.schedule_code(self.connect(source, target, i, j), *code)

    def add_matrix(
        self, source: b2.Group, target: b2.Group, matrix: np.ndarray, **sums: str
    ) -> None:
        j, i = matrix.nonzero()
        self.add_weighted_sum(source, target, i, j, matrix[j, i], **sums)

    def locate_cells(self, group: b2.Group, cells: np.ndarray) -> np.ndarray:
        trial_offsets = np.arange(0, len(group), len(group) // self.trial_count, np.int32)
        return (trial_offsets[:, None] + super().locate_cells(group, cells)).ravel()


class CpuNetworkBuilder(GpuNetworkBuilder):
    """Orders synapses so that each thread writes its own rows. On a GPU, they would race."""

    def add_matrix(
        self, source: b2.Group, target: b2.Group, matrix: np.ndarray, **sums: str
    ) -> None:
        # Sort by diagonal, so that consecutive additions have no data dependency.
        j, i = matrix.nonzero()
        order = np.lexsort((j, i - j, j * self.thread_count // len(matrix)))
        self.schedule_code(target, *(f"{total} = 0" for total in sums))
        synapses = self.connect(source, target, i[order], j[order], "w : 1")
        synapses.w = matrix[j, i][order]
        self.schedule_code(
            synapses, *(f"{total}_post += w * {term}_pre" for total, term in sums.items())
        )

    def add_max_pool(
        self, source: b2.Group, target: b2.Group, cells: np.ndarray, **maxima: str
    ) -> None:
        i, j = (
            index.reshape(len(cells), self.thread_count, -1).swapaxes(0, 1).ravel()
            for index in (cells, np.indices(cells.shape)[1])
        )
        self.schedule_code(target, *(f"{peak} = 0" for peak in maxima))
        code = (
            f"{peak}_post = clip({variable}_pre, {peak}_post, inf)"
            for peak, variable in maxima.items()
        )
        self.add_projection(source, target, i, j, *code)


def build_network(builder: GpuNetworkBuilder, step_count: int) -> TimedTrial:
    """Build the model on Brian2's current device. A trial times only the simulation loop."""
    workload, add_area, add_projection = builder.workload, builder.add_area, builder.add_projection
    parameters = workload.parameters
    view_count = len(workload.drive)
    location_count = workload.figure.size
    memory = add_area(len(workload.cue), EQUATIONS["object_memory"], parameters.object_memory)
    hva_e = add_area(view_count * location_count, EQUATIONS["hva_e"], parameters.hva)
    hva_s = add_area(view_count * location_count, EQUATIONS["hva_s"], parameters.hva)
    fefv_e = add_area(location_count, EQUATIONS["fefv_e"] + "fit : 1", parameters.fefv)
    fefv_s = add_area(location_count, EQUATIONS["fefv_s"], parameters.fefv)
    fefm = add_area(
        location_count, EQUATIONS["fefm"] + "vote : 1\nnear : 1\nspared : 1", parameters.fefm
    )
    blur_buffer = add_area(location_count, "vote : 1\nnear : 1")  # result of the blur's first pass
    row_peaks = add_area(GRID[0], "own : 1\npeak : 1")  # FEFm's peak per row, and overall
    memory.cue = np.tile(workload.cue, builder.trial_count)
    hva_e.drive = hva_s.drive = np.tile(workload.compute_match().ravel(), builder.trial_count)

    hva_indices = np.arange(view_count * location_count).reshape(view_count, location_count)
    locations = np.arange(location_count)
    hva_cells = hva_indices.reshape(view_count, builder.thread_count, -1).swapaxes(0, 1).ravel()
    cell_objects = workload.owners[hva_cells // location_count]
    cell_locations = hva_cells % location_count
    builder.add_max_pool(hva_e, fefv_e, hva_indices, drive="r", fit="target_match")
    builder.add_max_pool(hva_s, fefv_s, hva_indices, drive="r")
    add_projection(fefv_e, hva_s, cell_locations, hva_cells, "target_match_post = fit_pre")
    add_projection(memory, hva_e, cell_objects, hva_cells, "attended_post = r_pre")
    add_projection(
        memory, hva_s, cell_objects + workload.object_count, hva_cells, "ignored_post = r_pre"
    )

    # The blur is linear, so signals 3a and 3b share one, which ends in FEFm's drive.
    add_projection(
        fefv_e, fefm, locations, locations, f"vote_post = {parameters.fefm.excitation} * r_pre"
    )
    add_projection(
        fefv_s, fefm, locations, locations, f"vote_post -= {parameters.fefm.suppression} * r_pre"
    )
    vertical_blur, horizontal_blur = build_blur_matrices(workload.parameters)
    builder.add_matrix(
        fefm, blur_buffer, np.kron(np.eye(GRID[0]), horizontal_blur), vote="vote", near="r"
    )
    builder.add_matrix(
        blur_buffer, fefm, np.kron(vertical_blur, np.eye(GRID[1])), drive="vote", near="near"
    )

    builder.add_max_pool(fefm, row_peaks, locations.reshape(GRID).T, own="near")
    builder.add_max_pool(row_peaks, row_peaks, np.indices((GRID[0], GRID[0]))[0], peak="own")
    add_projection(
        row_peaks, fefm, locations // GRID[1], locations, "spared_post = peak_pre - near_post"
    )
    builder.schedule_code(
        fefm, "competition = self_excitation * near - inhibition * (near + spared)"
    )
    add_projection(
        fefm,
        hva_e,
        cell_locations,
        hva_cells,
        "focus_post = near_pre",
        "surround_post = spared_pre",
    )

    builder.network.run(step_count * b2.defaultclock.dt, namespace={})
    b2.device.build(".", run=False, with_output=False)

    def run_trial() -> TrialResult:
        b2.device.run(with_output=False)
        last_trial_rates = (
            cells.r[:].reshape(builder.trial_count, -1, *GRID)[-1] for cells in (fefm, hva_e, hva_s)
        )
        return TrialResult(
            b2.device._last_run_time, step_count, *(rates.squeeze() for rates in last_trial_rates)
        )

    return run_trial
