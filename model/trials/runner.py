"""The one runner: it takes a stream of planned trials through all of their fixations."""

from collections import deque
from collections.abc import Iterable, Iterator

from visattn.analysis.run import Saccade
from visattn.model.engines.base import Engine
from visattn.model.engines.request import SimulationRequest
from visattn.model.trials.simulation import TrialSimulation

# Results are yielded in input order. While a trial needs another fixation, up to this many later
# trials are buffered, so that their next fixations run as one batch.
_MAX_BUFFERED_TRIALS = 256


def derive_seed(seed: int, index: int) -> int:
    """Return the seed of the trial at `index` in any table, sweep or list of trials."""
    return seed + index


def run_simulations(
    simulations: Iterable[TrialSimulation], thread_count: int | None = None
) -> Iterator[TrialSimulation]:
    """Yield the finished trials in order.

    By default trials run side by side: one per core, or as many as fit on the GPU. With
    `thread_count` they run one after another, each on that many threads.
    """
    buffered: list[TrialSimulation] = []
    for simulation in _run_fixations(simulations, thread_count):
        buffered.append(simulation)
        if buffered[0].fixation is None or len(buffered) == _MAX_BUFFERED_TRIALS:
            yield from _finish_trials(buffered, thread_count)
            buffered = []
    yield from _finish_trials(buffered, thread_count)


def search_batch(searches: Iterable[TrialSimulation]) -> Iterator[Saccade]:
    """Run planned searches side by side, each as if it ran alone.

    Parameters
    ----------
    searches : iterable
        Results of `Cortex.plan`. They may differ in scene, cue, seed and parameters.

    Yields
    ------
    Saccade
        The last saccade of each search, in order.

    Examples
    --------
    >>> cortex = visattn.Cortex("memory.nc")
    >>> sight = cortex.look("left.png", "right.png")
    >>> searches = [cortex.plan(sight, target=name) for name in ("box", "tape")]
    >>> [saccade.recognised for saccade in visattn.search_batch(searches)]
    ['box', 'tape']
    """
    return (simulation.saccade for simulation in run_simulations(searches))


def _finish_trials(
    simulations: list[TrialSimulation], thread_count: int | None
) -> list[TrialSimulation]:
    while unfinished := {i: each for i, each in enumerate(simulations) if each.fixation}:
        for index, each in zip(
            unfinished, _run_fixations(unfinished.values(), thread_count), strict=True
        ):
            simulations[index] = each
    return simulations


def _run_fixations(
    simulations: Iterable[TrialSimulation], thread_count: int | None
) -> Iterator[TrialSimulation]:
    pending: deque[TrialSimulation] = deque()

    def get_requests() -> Iterator[tuple[Engine, SimulationRequest]]:
        for simulation in simulations:
            pending.append(simulation)
            yield simulation.bound_engine.engine, simulation.request

    if thread_count is None:
        results = Engine.run_all(get_requests())
    else:
        results = (engine.run(request, thread_count) for engine, request in get_requests())
    for result in results:
        yield pending.popleft().advance(result)
