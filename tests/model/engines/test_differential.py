from collections import Counter

import pytest
from differential import Batch
from engine_checks import COMPILED_ENGINE_NAMES

from visattn.model.engines import ENGINES


@pytest.mark.parametrize("engine_name", COMPILED_ENGINE_NAMES)
def test_random_areas_equal_brian_or_are_rejected_by_name(engine_name):
    outcomes = Batch(first_seed=0, case_count=20).compare_engines(ENGINES[engine_name])
    assert not {name: text for name, text in outcomes.items() if text.startswith("different")}
    counts = Counter(outcomes.values())
    assert counts["equal float32"] >= 3
    assert counts["equal float64"] >= 12
