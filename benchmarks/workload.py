"""One trial of the model's dynamics, as every simulator gets it, and the product's own entry."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from visattn.model.circuit import Circuit
from visattn.model.custom_parameters import ModelParameters
from visattn.model.engine_cache import ModelOptions, build_circuit
from visattn.model.engines import NumbaEngine
from visattn.model.engines.request import Epoch, SimulationRequest, SimulationResult
from visattn.model.memory import Memory
from visattn.model.parameters import LearningParameters, Parameters
from visattn.populations.object_memory import pool_views_by_object
from visattn.populations.patterns import Blur

GRID = (30, 40)  # HVA's cells for a scene of 480 x 360 px
VIEWS_PER_OBJECT = 16  # per object, as COIL's objects get
COMPARED_RATES = ("fefm.r", "hva_e.r", "hva_s.r")
_OBJECT_CELLS = ((9, 28), (20, 11), (22, 31))  # in the scene; the first is the target's


class TrialResult(NamedTuple):
    """A run's time and final rates. FEFm has the grid's shape, and HVA a plane per view."""

    seconds: float
    step_count: int
    fefm: np.ndarray
    hva_e: np.ndarray
    hva_s: np.ndarray


type TimedTrial = Callable[[], TrialResult]


@dataclass(frozen=True)
class Workload:
    """The `drive` of each view and the `figure` map. Object 0 is cued, and all others ignored."""

    drive: np.ndarray
    figure: np.ndarray
    parameters: Parameters
    spiking: bool = False

    @classmethod
    def create(cls, object_count: int, spiking: bool = False) -> "Workload":
        """Create a smooth background, and blobs that fit one object well and all others weakly."""
        random = np.random.default_rng(0)
        noise = ndimage.gaussian_filter(
            random.normal(size=(object_count, VIEWS_PER_OBJECT, *GRID)), 2, axes=(2, 3)
        )
        drive = (0.25 + 0.07 * noise / noise.std()) ** 2
        figure = np.zeros(GRID)
        rows, columns = np.indices(GRID)
        for index, (row, column) in enumerate(_OBJECT_CELLS[:object_count]):
            blob = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 8)
            fits = random.uniform(0, 0.25, (object_count, VIEWS_PER_OBJECT, 1, 1))
            fits[index] = random.uniform(0.2, 0.6, (VIEWS_PER_OBJECT, 1, 1))
            drive += fits * blob
            figure += 0.6 * blob
        drive = drive.reshape(-1, *GRID)
        return cls(drive.astype(np.float32), figure.astype(np.float32), Parameters(), spiking)

    def remove_noise(self) -> "Workload":
        return replace(self, parameters=self.parameters.updated({"spiking.noise": 0}))

    @property
    def object_count(self) -> int:
        return len(self.drive) // VIEWS_PER_OBJECT

    @property
    def owners(self) -> np.ndarray:
        return np.arange(len(self.drive)) // VIEWS_PER_OBJECT

    @property
    def cued(self) -> np.ndarray:
        return (np.arange(self.object_count) == 0).astype(np.float32)

    @property
    def cue(self) -> np.ndarray:
        """Object memory's input."""
        return np.concatenate([self.cued, 1 - self.cued])

    def compute_match(self) -> np.ndarray:
        """Return HVA's `match` for the visible scene. Peers compute it before timing starts."""
        return self.drive * (1 + self.parameters.hva.depth_gain * self.figure)


def get_onset_step(parameters: Parameters) -> int:
    """Return the first step in which the scene is visible."""
    timing = parameters.timing
    return round(timing.onset / timing.dt)


def build_blur_matrices(parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Return matrices for which FEF's blur of a map is `vertical @ map @ horizontal`."""
    taps = Blur(parameters.fefm.sigma).taps
    vertical, horizontal = (
        ndimage.correlate1d(np.eye(size, dtype=np.float32), taps, mode="constant") for size in GRID
    )
    return vertical, horizontal


def build_engine_inputs(workload: Workload, step_count: int) -> tuple[Circuit, SimulationRequest]:
    """Return the product's circuit, and the request for a search of at most `step_count` steps."""
    # The drive is an input, so the views' weights do not matter.
    masks = np.ones((len(workload.drive), 3, 3), np.float32)
    names = tuple(map(str, range(workload.object_count)))
    memory = Memory(names, masks[:, None], masks, workload.owners, 1, False, LearningParameters())
    parameters, options = (
        ModelParameters(workload.parameters, {}),
        ModelOptions(spiking=workload.spiking),
    )
    circuit = build_circuit(memory, GRID, parameters, options)
    cue = {circuit.signal("object_memory.cue"): workload.cue[:, None, None]}
    scene = {
        circuit["v1_to_hva_e"].source: workload.drive,
        circuit["depth_to_hva_e"].source: workload.figure[None],
        circuit["v1_to_recognition"].source: pool_views_by_object(workload.owners, workload.drive),
    }
    onset_step = get_onset_step(workload.parameters)
    constants = {
        "object_memory.cue_visible": 1,
        "fefm.release_onset": workload.parameters.timing.onset / 1000,
    }
    epochs = (
        Epoch(onset_step, cue | dict.fromkeys(scene, 0.0), constants),
        Epoch(step_count - onset_step, cue | scene, constants),
    )
    return circuit, SimulationRequest(epochs, final_state_names=frozenset(COMPARED_RATES))


def summarise_result(seconds: float, result: SimulationResult) -> TrialResult:
    fefm, hva_e, hva_s = map(result.final_state.variables.get, COMPARED_RATES)
    return TrialResult(seconds, result.step_count, fefm[0], hva_e, hva_s)


def prepare_trial(workload: Workload, step_count: int, thread_count: int) -> TimedTrial:
    """Prepare the product's default engine, which stops at the saccade."""
    circuit, request = build_engine_inputs(workload, step_count)
    engine = NumbaEngine(circuit)

    def run_trial() -> TrialResult:
        start = perf_counter()
        result = engine.run(request, thread_count)
        return summarise_result(perf_counter() - start, result)

    return run_trial
