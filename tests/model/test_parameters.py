from pathlib import Path

import pytest
from brian2 import ms, second, volt

from visattn import LearningParameters, Parameters, VisattnError
from visattn.model.licnn.parameters import AttentionParameters, SaliencyParameters


@pytest.mark.parametrize("value", [70, "70", "70ms", " 70.0 ms", 70 * ms, 0.07 * second])
def test_time_is_converted_to_milliseconds(value):
    assert Parameters().updated({"fefm.tau": value}).fefm.tau == 70


@pytest.mark.parametrize("value", ["0.9,1.1", "[0.9, 1.1]", (0.9, 1.1)])
def test_list_is_parsed(value):
    assert Parameters().updated({"hva.scales": value}).hva.scales == (0.9, 1.1)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("fefm.supression", 1, "Did you mean 'fefm.suppression'"),
        ("v1.wavelength", 8, "parameter of learning"),
        ("fefm.suppression", -1, "fefm.suppression cannot be -1: it should be greater than"),
        ("fefm.suppression", "0,5", "valid number"),
        ("fefm.threshold", "nan", "fefm.threshold cannot be nan"),
        ("fefm.tau", 1 * volt, "should be a time"),
        ("hva.reach", 1.5, "integer"),
        ("timing.duration", 0.5, "timing.duration cannot be 0.5"),
    ],
)
def test_invalid_value_is_rejected(name, value, message):
    with pytest.raises(VisattnError, match=message):
        Parameters().updated({name: value})


def test_duration_must_cover_one_step_after_onset():
    assert Parameters().updated({"timing.onset": 900}).timing.duration < 900
    with pytest.raises(VisattnError, match=r"timing.duration \(1 ms\) is shorter than timing.dt"):
        Parameters().updated({"timing.duration": 1, "timing.dt": 2})


@pytest.mark.parametrize(
    "parameter_set", [Parameters, LearningParameters, AttentionParameters, SaliencyParameters]
)
def test_docs_list_every_parameter_with_default_and_range(parameter_set):
    page = (Path(__file__).parents[2] / "docs" / "parameters.md").read_text(encoding="utf-8")
    for name, default, allowed, _ in parameter_set.described():
        assert f"| `{name}` | {default} | {allowed} |" in page
