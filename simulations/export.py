"""One search as a stand-alone Brian2 script, with a data file."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from textwrap import fill, indent

import numpy as np

from visattn.errors import VisattnError
from visattn.files import PathName, check_writable, write_atomically
from visattn.model.cortex import Cortex, Names
from visattn.model.encoded_scene import Sight
from visattn.model.engine_cache import EngineCache
from visattn.model.engines.base import brian_lock
from visattn.model.engines.request import STOP_EVENT
from visattn.model.engines.standalone.lowering import (
    WEIGHTS,
    Key,
    LoweredCircuit,
    read_initial_values,
)
from visattn.model.engines.standalone.source import LINE_LENGTH, format_quantity
from visattn.model.trials import readout
from visattn.model.trials.simulation import TrialSimulation
from visattn.stimuli.frames import Frame
from visattn.stimuli.images import ImageSource

FORMAT_VERSION = 1
SCRIPT_NAME, DATA_NAME = "model.py", "model.npz"

_PREAMBLE = f"""
from pathlib import Path
from types import SimpleNamespace

prefs.codegen.target = "numpy"  # needs no compiler
with np.load(Path(__file__).with_name("{DATA_NAME}")) as file:
    data = dict(file)
if data.get("format_version") != {FORMAT_VERSION}:
    raise SystemExit("{DATA_NAME} does not have format_version {FORMAT_VERSION}.")
"""

_MONITORS = f"""
# FEFm's rates before each step. The simulation ends when a cell reaches the threshold.
fefm_monitor = StateMonitor(fefm, "r", record=True, when="before_start", order=-3)
saccade_monitor = EventMonitor(fefm, "{STOP_EVENT}")


@network_operation(when="after_end")
def stop_at_saccade():
    if saccade_monitor.num_events:
        network.stop()


def run_epoch(duration):
    if not saccade_monitor.num_events:
        network.run(duration, namespace={{}})


network.add(fefm_monitor, saccade_monitor, stop_at_saccade)
"""

_READOUT = """
if saccade_monitor.num_events:
    rates = fefm.r[:].reshape({grid})
    # The landing position, converted from V1's pixels to those of the left image.
    point = np.add(find_landing_position(rates), 0.5) / {resize_factor} - 0.5
    y, x = point.clip(0, {last_pixel}).round(1)
    peak, threshold = rates.argmax(), constants["fefm"]["threshold"]
    before, after = fefm_monitor.r[peak, -1], rates.max()
    overshoot = compute_overshoot(before, after, threshold, SimpleNamespace(latency={latency!r}))
    latency_ms = (defaultclock.t - overshoot * defaultclock.dt - {onset}) / ms
    print(f"saccade to x={{x:.1f}}, y={{y:.1f}} after {{latency_ms:.1f}} ms")
else:
    print("no saccade")
"""


def export(
    cortex: Cortex,
    left: ImageSource | Frame | Sight,
    right: ImageSource | None = None,
    *,
    target: str,
    out: PathName,
    ignore: Names | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Write a search as a script that needs only Brian2 and NumPy, and return the script's path.

    Parameters
    ----------
    cortex : Cortex
        The model, with any edited equations and extension. Its engine does not matter.
    left : path, image or Sight
    right : path or image, optional
    target : str
    out : path
        The directory for `model.py`, and for `model.npz`, which has HVA's drive from the scene.
    ignore : str or list of str, optional
    seed : int
        As for `Cortex.search`.
    overwrite : bool

    Examples
    --------
    >>> cortex = visattn.Cortex("memory.nc")
    >>> visattn.export(cortex, "left.png", "right.png", target="tape", out="exported").name
    'model.py'
    """
    for name in (SCRIPT_NAME, DATA_NAME):
        check_writable(Path(out, name), overwrite=overwrite)
    if (fixation_count := cortex.parameters.scan.fixations) > 1:
        raise VisattnError(f"export writes one fixation, but scan.fixations is {fixation_count}.")
    sight = cortex.look(left, right)
    planned = cortex.plan(sight, target=target, ignore=ignore, seed=seed)
    # The model's own circuit may have one view per object, or the state of its last run.
    options = replace(sight.engine_cache.options, engine="brian")
    engine_cache = EngineCache(options, planned.parameters)
    search = TrialSimulation.start(planned.timeline, planned.parameters, engine_cache, seed)
    with brian_lock:
        lowered = LoweredCircuit(search.bound_engine.engine.circuit)
        script = _format_summary(search, target) + _format_search(lowered, search)
    data = lowered.source.data | {"format_version": np.array(FORMAT_VERSION)}
    with (
        write_atomically(Path(out, SCRIPT_NAME), overwrite=overwrite) as script_path,
        write_atomically(Path(out, DATA_NAME), overwrite=overwrite) as data_path,
    ):
        script_path.write_text(script, encoding="utf-8")
        np.savez_compressed(data_path, allow_pickle=False, **data)
    return Path(out, SCRIPT_NAME)


def _format_summary(search: TrialSimulation, target: str) -> str:
    """Return the opening comment. `repr` keeps an object's name from ending the comment."""
    paragraphs = [
        "The model of visual attention of Beuth, Jamalian & Hamker (2014) in plain Brian2: a "
        f"search for {str(target)!r} among {list(search.timeline.memory.objects)!r}.",
        f"Written by visattn {version('visattn')}. It needs Brian2, NumPy and {DATA_NAME}, which "
        "has the connection weights and the inputs from V1. Cells are numbered by plane, row and "
        "column.",
    ]
    comments = (indent(fill(text, LINE_LENGTH - 2), "# ") for text in paragraphs)
    return "\n#\n".join(comments) + "\n\n"


def _format_search(lowered: LoweredCircuit, search: TrialSimulation) -> str:
    source, circuit, epochs = lowered.source, lowered.circuit, search.request.epochs
    if [area.name for area in lowered.stop_areas] != ["fefm"]:
        raise VisattnError(f"export needs fefm to be the only area with the event {STOP_EVENT!r}.")

    def format_assignment(key: Key, values: np.ndarray, prefix: str) -> str:
        dimensions = circuit[key.owner].variables[key.name].dim if key.owner in objects else None
        expression = source.format_array(f"{prefix}.{key}", values, dimensions)
        return f"{source.get_identifier(key.owner)}.{key.name} = {expression}"

    objects, initial = lowered.objects, read_initial_values(circuit)
    lines = [
        format_assignment(key, values, "initial")
        for key, values in initial.items()
        if key.owner in objects and values.size and (values.any() or key.name == "not_refractory")
    ]
    lines += [_MONITORS, f"seed({search.seed})"]
    assignments = list(lowered.compute_assignments(epochs, initial))
    for number, (scheduled, (variables, constants)) in enumerate(
        zip(search.epochs, assignments, strict=True)
    ):
        display = "the scene" if scheduled.segment.scene else "a blank screen"
        lines += ["", f"# Epoch {number + 1}: the cue, and {display}."]
        lines += [format_assignment(k, v, f"epoch_{number + 1}") for k, v in variables.items()]
        for key, value in constants.items() if number else ():
            namespace = WEIGHTS if key.owner == WEIGHTS else f'constants["{key.owner}"]'
            lines.append(f'{namespace}["{key.name}"] = {lowered.format_constant(key, value)}')
        duration = scheduled.epoch.step_count * circuit.clock.dt
        lines.append(f"run_epoch({format_quantity(duration)})")
    source.embed_function(readout.find_landing_position)
    source.embed_function(readout.compute_overshoot)
    geometry, parameters = search.timeline.geometry, search.parameters.standard
    onset_step = next(each.start for each in search.epochs if each.segment.scene)
    lines.append(
        _READOUT.format(
            grid=geometry.grid,
            resize_factor=geometry.resize_factor.tolist(),
            last_pixel=np.subtract(geometry.image_shape, 1).tolist(),
            latency=parameters.readout.latency,
            onset=format_quantity(onset_step * circuit.clock.dt),
        )
    )
    return lowered.format_script(assignments[0].constants, _PREAMBLE, "\n".join(lines))
