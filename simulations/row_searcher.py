"""The searches of a table's rows, as one stream in which a row that fails affects no other."""

import traceback
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from copy import copy
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visattn.analysis.run import Saccade
from visattn.errors import VisattnError, add_error_context
from visattn.files import PathName
from visattn.model.cortex import Cortex
from visattn.model.encoded_scene import Sight
from visattn.model.example import from_example
from visattn.model.memory import Memory
from visattn.model.trials.runner import derive_seed, search_batch
from visattn.model.trials.simulation import TrialSimulation, check_seed
from visattn.stimuli.trials import TrialRow, get_ignored_objects
from visattn.threads import get_thread_count, map_in_threads, open_thread_pool

# Each example has its own memory, which lives until its searches end. This many run as one batch.
_MAX_BATCH_EXAMPLES = 8
_BLANK_SCENE_SHAPE = (192, 192)

type _Cue = tuple[Path, str]  # an example, and its name
type _RowResults = Generator[tuple[int, Saccade | Exception]]  # by row index


class _SceneGroup(NamedTuple):
    """Rows that share a model and a scene, and therefore the scene's encoding."""

    cortex: Cortex
    indices: list[int]


class RowSearcher:
    """Validates the `rows` of the table at `table_path`, and runs their searches.

    `model` is a `Cortex`, or a function that creates one from the first valid example's memory.
    `example_options` are keyword arguments of `from_example`.
    """

    def __init__(
        self,
        model: Cortex | Callable[[Memory], Cortex],
        table_path: PathName,
        rows: list[TrialRow],
        seed: int,
        example_options: dict[str, Any],
    ) -> None:
        check_seed(seed)
        check_seed(derive_seed(seed, len(rows) - 1))
        self._rows, self._seed, self._example_options = rows, seed, example_options
        cortex = model if isinstance(model, Cortex) else None
        self._base_memory = cortex.memory if cortex else None
        self._named_indices: list[int] = []
        self._indices_by_cue: dict[_Cue, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            with add_error_context(f"{table_path}, line {row.line}"):
                _check_row_cue(cortex, row)
            if row.example:
                self._indices_by_cue[row.example, row.target].append(index)
            else:
                self._named_indices.append(index)
        self._learned: dict[_Cue, Memory | Exception] = {}
        self.cortex = model if isinstance(model, Cortex) else model(self._learn_first(table_path))

    def search_rows(self, skipped: Collection[int]) -> _RowResults:
        """Yield the index, and the last saccade or the error, of each row that is not `skipped`."""
        yield from self._search_batch({None: self._named_indices}, skipped)
        for cues in batched(self._indices_by_cue.items(), _MAX_BATCH_EXAMPLES):
            yield from self._search_batch(dict(cues), skipped)

    def is_model_error(self, error: Exception) -> bool:
        """Return whether a blank scene causes `error` too, as invalid equations would."""
        with warnings.catch_warnings(action="ignore"):
            blank_result = _catch_error(self.cortex.look, np.zeros(_BLANK_SCENE_SHAPE, np.uint8))
        return isinstance(blank_result, Exception) and str(blank_result) == str(error)

    def _learn_first(self, table_path: PathName) -> Memory:
        """Return the memory of the first valid example, which `_learn_example` will reuse."""
        for cue in self._indices_by_cue:
            self._learned[cue] = self._learn_example(cue)
            if isinstance(memory := self._learned[cue], Memory):
                return memory
        with add_error_context(f"{table_path}, line {self._rows[0].line}"):
            raise next(each for each in self._learned.values() if isinstance(each, Exception))

    def _learn_example(self, cue: _Cue) -> Memory | Exception:
        example, target = cue
        return self._learned.pop(cue, None) or _catch_error(
            from_example, example, target or None, memory=self._base_memory, **self._example_options
        )

    def _search_batch(
        self, indices_by_cue: dict[_Cue | None, list[int]], skipped: Collection[int]
    ) -> _RowResults:
        groups, scene_count = [], 0
        for cue, indices in indices_by_cue.items():
            indices_by_scene = defaultdict(list)
            for index in indices:
                indices_by_scene[self._rows[index].left, self._rows[index].right].append(index)
            # It selects the device that encodes the scenes, so it includes the skipped ones.
            scene_count += len(indices_by_scene)
            remaining = [
                selected
                for scene_indices in indices_by_scene.values()
                if (selected := [index for index in scene_indices if index not in skipped])
            ]
            cortex = self.cortex
            if cue and remaining:
                if isinstance(memory := self._learn_example(cue), Exception):
                    yield from ((index, memory) for index in chain.from_iterable(remaining))
                    continue
                cortex = copy(cortex)  # shares the circuits and the feedback sources
                cortex.memory = memory
            groups += [_SceneGroup(cortex, selected) for selected in remaining]
        if groups:
            yield from self._search_groups(groups, scene_count)

    def _search_groups(self, groups: list[_SceneGroup], scene_count: int) -> _RowResults:
        pool_size = min(get_thread_count(), len(groups))
        options = {"cores": get_thread_count() // pool_size, "scenes": scene_count}
        pending: deque[tuple[int, TrialSimulation]] = deque()
        failed: deque[tuple[int, Exception]] = deque()

        def encode_scene(group: _SceneGroup) -> Sight | Exception:
            row = self._rows[group.indices[0]]
            return _catch_error(group.cortex.look, row.left, row.right, **options)

        def plan_searches(sights: Iterator[Sight | Exception]) -> Iterator[TrialSimulation | None]:
            """Yield each search. Until the first, yield None for a failure, to report it early."""
            is_started = False
            for sight, group in zip(sights, groups, strict=True):
                for index in group.indices:
                    planned = self._plan_search(group.cortex, sight, index)
                    if isinstance(planned, Exception):
                        failed.append((index, planned))
                        if not is_started:
                            yield None
                    else:
                        is_started = True
                        pending.append((index, planned))
                        yield planned

        # The outer pool limits BLAS's threads until both inner pools have ended, in any order.
        with (
            open_thread_pool(1),
            closing(map_in_threads(encode_scene, groups, pool_size)) as sights,
        ):
            searches = plan_searches(sights)
            for first_search in searches:
                if first_search is not None:
                    finished = search_batch(chain([first_search], filter(None, searches)))
                    while isinstance(saccade := _catch_error(next, finished, None), Saccade):
                        yield pending.popleft()[0], saccade
                # An engine error aborts all searches in progress, so they are repeated singly.
                while pending:
                    index, planned = pending.popleft()
                    yield index, _catch_error(next, search_batch([planned]))
                while failed:
                    yield failed.popleft()
            yield from failed

    def _plan_search(
        self, cortex: Cortex, sight: Sight | Exception, index: int
    ) -> TrialSimulation | Exception:
        if isinstance(sight, Exception):
            return sight
        row, objects = self._rows[index], cortex.memory.objects
        return _catch_error(
            cortex.plan,
            sight,
            target=objects[-1] if row.example else row.target,
            ignore=get_ignored_objects(objects, row),
            seed=derive_seed(self._seed, index),
        )


def _check_row_cue(cortex: Cortex | None, row: TrialRow) -> None:
    """Validate a row's names, as far as that is possible before its example is learned."""
    if cortex is None:
        if row.example is None:
            raise VisattnError(f"the target {row.target!r} requires --memory, or an example.")
        if row.ignore:
            raise VisattnError(f"ignore={';'.join(row.ignore)!r} requires --memory.")
        return
    ignored = get_ignored_objects(cortex.memory.objects, row)
    if row.example is None or row.target in cortex.memory.objects:
        cortex.check_cue(row.target, ignored)
    else:
        for name in ignored or ():
            cortex.memory.index(name)


def _catch_error[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T | Exception:
    """Return the function's result or its error. A warning that a filter raises propagates."""
    try:
        return function(*args, **kwargs)
    except Warning:
        raise
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # or each failure would retain its images
        return error
