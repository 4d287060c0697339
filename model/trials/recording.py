"""Which signals a trial records, and how often."""

from collections.abc import Sequence
from math import ceil, prod
from weakref import WeakKeyDictionary

from visattn.errors import VisattnError
from visattn.model.circuit import Circuit
from visattn.model.engines.request import get_recording_shape
from visattn.model.parameters import Timing
from visattn.populations.area import get_shape
from visattn.populations.cells import SpikingCells
from visattn.populations.patterns import MAX_OVER_FEATURES
from visattn.populations.projection import Signal

MAX_RECORDING_BYTES = 2**31
_HISTORY_INTERVAL_MS = 5
_MAX_HISTORY_BYTES = 2**26  # per fixation, for up to eight; larger maps are sampled less often

_history_signals: WeakKeyDictionary[Circuit, list[Signal]] = WeakKeyDictionary()


def select_recordings(
    circuit: Circuit, names: Sequence[str], timing: Timing, step_count: int, fixation_count: int
) -> dict[Signal, int]:
    """Return the sample intervals of FEFm, `names`, and the maps for `Run.history`.

    The trial may have `fixation_count` fixations of `step_count` steps each.
    """
    always = ["fefm", "fefm.spikes"] if isinstance(circuit.cells, SpikingCells) else ["fefm"]
    interval = max(1, round(timing.record_every / timing.dt))
    recordings = dict.fromkeys(map(circuit.signal, [*always, *names]), interval)
    word_count = sum(prod(get_recording_shape(s, step_count, interval)) for s in recordings)
    byte_count = 4 * fixation_count * word_count
    if byte_count > MAX_RECORDING_BYTES:
        raise VisattnError(
            f"Recording {', '.join(map(str, recordings))} could take {byte_count / 2**30:.1f} GiB, "
            f"and the limit is {MAX_RECORDING_BYTES / 2**30:.0f} GiB. Record fewer areas, raise "
            "timing.record_every, or lower timing.duration or duration_ms."
        )
    maps = _get_history_signals(circuit)
    map_bytes = 4 * step_count * sum(prod(s.shape) for s in maps) * ceil(fixation_count / 8)
    intervals = (
        interval,
        round(_HISTORY_INTERVAL_MS / timing.dt),
        ceil(map_bytes / _MAX_HISTORY_BYTES),
    )
    return recordings | dict.fromkeys(maps, max(intervals))


def _get_history_signals(circuit: Circuit) -> list[Signal]:
    """Return the maximum rate over planes of each area that covers the scene as FEFm does."""
    if circuit not in _history_signals:
        _history_signals[circuit] = [
            Signal(area, "r", (MAX_OVER_FEATURES,))
            for area in circuit.areas.values()
            if area.active
            and "r" in area.equations.diff_eq_names
            and get_shape(area)[1:] == circuit["fefm"].shape[1:]
        ]
    return _history_signals[circuit]
