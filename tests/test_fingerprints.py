"""Digests change with everything that affects a result, and with nothing else."""

from functools import partial
from types import ModuleType

import numba
import numpy as np
import pytest
from brian2 import TimedArray, ms, mV

from visattn import Cortex
from visattn.checkpoints import compute_digest
from visattn.fingerprints import hash_object
from visattn.model.feedback import FeedbackConfig
from visattn.simulations.resuming import hash_model

SOURCE_SCRIPT = """
import threading
from visattn import Maps, Source
GAIN, LOCK = {0}, threading.Lock()
def compute_gain():
    with LOCK:
        return [GAIN * {1} for _ in "ab"]
class Mine(Source):
    scale: float = {2}
    def __init__(self):
        self.itself, self.offset = self, {3}
    def maps(self, seen, target, ignored):
        return Maps([compute_gain()])
"""


def make_closure(weight):
    return lambda circuit: weight


@pytest.mark.parametrize(
    "create",
    [
        lambda value: np.insert(np.zeros(5000), 2500, value),  # its repr omits the middle
        lambda value: np.ones(2) * (ms, mV)[value],
        lambda value: {"a", "b", value},
        lambda value: partial(max, value),
        lambda value: np.random.default_rng(value),
        lambda value: pytest.importorskip("torch").full((2,), value),
        make_closure,
        lambda value: numba.njit(make_closure(value)),
        lambda value: TimedArray([value, 2], dt=ms, name="drive"),
    ],
)
def test_digest_depends_only_on_value(create):
    assert compute_digest(create(0)) == compute_digest(create(0)) != compute_digest(create(1))


@pytest.mark.parametrize("file_name", ["mine.py", "trace.py"])
def test_digest_covers_globals_helpers_and_attributes_of_script(tmp_path, monkeypatch, file_name):
    monkeypatch.chdir(tmp_path)
    sources = []  # retained, so that no memory address is reused

    def hash_script(values):
        (tmp_path / file_name).write_text(SOURCE_SCRIPT.format(*values))
        sources.append(FeedbackConfig.from_choice(file_name))
        return hash_object(sources[-1])

    assert hash_script([1, 2, 3, 4]) == hash_script([1, 2, 3, 4])
    assert len({hash_script(values) for values in [[0] * 4, *np.eye(4, dtype=int)]}) == 5


def test_model_digest_is_unchanged_by_searching(memory, small_scene):
    cortex = Cortex(memory.only(memory.objects))
    expected = hash_model(cortex)
    cortex.search(small_scene.frame, target="box")
    assert hash_model(cortex) == expected


def test_digest_covers_what_user_module_imports():
    def hash_module(gain):
        helper = ModuleType("helper")
        helper.config = ModuleType("config")
        helper.config.GAIN = gain
        return hash_object(helper)

    assert hash_module(1) == hash_module(1) != hash_module(2)


def test_model_digest_omits_memory_address_of_extension(memory):
    first, second, other = (
        Cortex(memory, extend=partial(make_closure(weight))) for weight in (1, 1, 2)
    )
    assert hash_model(first) == hash_model(second) != hash_model(other)
