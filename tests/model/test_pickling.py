import pickle
import threading
from copy import deepcopy

import pytest

from visattn import Cortex, Maps, Source, VisattnError, search_batch
from visattn.simulations.subject import Subject

SCRIPT = """
import visattn

class AvoidLeft(visattn.Source):
    def maps(self, seen, target, ignored):
        return visattn.Maps(inhibition=[[3, 0]])
"""


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("restore", [round_trip, deepcopy])
def test_model_scene_and_plan_are_restored_with_a_script(memory, small_scene, tmp_path, restore):
    (script := tmp_path / "source.py").write_text(SCRIPT)
    cortex = Cortex(memory, feedback=script)
    sight = cortex.look(small_scene.frame)
    expected = cortex.saccade(sight, target="tape")
    script.unlink()
    restored, restored_sight, plan = restore((cortex, sight, cortex.plan(sight, target="tape")))
    assert restored.saccade(restored_sight, target="tape") == expected
    assert next(search_batch([plan])) == expected


def test_closure_is_restored_as_extension(memory, small_scene):
    weight = 0.25
    cortex = Cortex(
        memory, engine="brian", extend=lambda c: setattr(c["signal_3a"], "weight", weight)
    )
    assert round_trip(cortex).look(small_scene.frame).circuit["signal_3a"].weight == weight


def test_source_that_cannot_be_pickled_is_named(memory):
    class LockingSource(Source):
        lock = threading.Lock()

        def maps(self, seen, target, ignored):
            return Maps()

    with pytest.raises(VisattnError, match=r"Cannot pickle the model's feedback: .*lock"):
        pickle.dumps(Cortex(memory, feedback=LockingSource()))


def test_restored_subject_continues_its_seeds():
    subject = Subject((15, 15), trials=2)
    first = subject.seeds()
    assert round_trip(subject).seeds() == subject.seeds() != first
