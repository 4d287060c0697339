"""The ten physiological effects and their controls, with fewer trials than the defaults."""

import json
import re
from math import inf
from pathlib import Path

import numpy as np
import pytest

import visattn
from visattn import VisattnError
from visattn.analysis.curves import (
    compute_half_saturation,
    compute_slope,
    evaluate_gaussian,
    fit_gaussian,
)
from visattn.analysis.effects import RangeCheck
from visattn.model.presets import PHYSIOLOGY, PHYSIOLOGY_V1
from visattn.stimuli.images import write_png
from visattn.stimuli.rendered.demo_objects import render_view

MANUAL_PATH = Path(__file__).parents[3] / "docs" / "effects.md"
NEAR_HALF, NEAR_ONE, NEAR_ZERO = (0.35, 0.65), (0.9, 1.1), (-5, 5)
# (trial count, ranges of the effect's checks, ranges of the control's checks). The ranges are
# duplicated here so that a script cannot pass by widening its own.
EFFECTS = {
    "biased-competition": (
        2,
        [NEAR_HALF, (0.65, 1), (0, 0.35), (0.35, 0.8)],
        [NEAR_HALF, NEAR_HALF],
    ),
    "tuning": (4, [(1.1, 1.5), NEAR_ONE], [(0.95, 1.05)]),
    "contrast-gain": (5, [(1.2, 2)], [NEAR_ONE]),
    "normalization": (4, [(20, inf), (-10, 10), (20, inf)], [(-10, 10)]),
    "feature-gain": (8, [(1.05, inf), NEAR_ONE], [(0.95, 1.05)]),
    "it-search": (10, [(30, 100), (30, 100)], [(-10, 10)]),
    "rise-to-threshold": (60, [(-1, -0.8), (-1, -0.5)], [(-0.3, 1)]),
    "split-attention": (30, [(0.7, 1), (0, 0.3)], [(0.7, 1)]),
    "dont-look": (30, [(10, 100), (0, 0.01), (0.5, 1.1)], [NEAR_ZERO]),
    "set-size": (5, [*[NEAR_ZERO] * 4, (25, inf), (25, inf), (95, inf)], [NEAR_ZERO, NEAR_ZERO]),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_effect_is_present_and_absent_in_control(name, tmp_path):
    trial_count, *ranges = EFFECTS[name]
    findings = visattn.experiment(name, tmp_path, trials=trial_count, seed=2024)
    summary = json.loads((tmp_path / "summary.json").read_text())
    for section, expected_ranges in zip(("effect", "control"), ranges, strict=True):
        assert summary[section]["met"], findings
        for check, (low, high) in zip(summary[section]["checks"], expected_ranges, strict=True):
            assert low < check["value"] < high, check
    assert all(
        summary["parameters"][key] == np.array(value).tolist() for key, value in PHYSIOLOGY.items()
    )
    assert list(tmp_path.glob("*.csv"))


def test_effect_is_reproducible_from_seed():
    first, repeated, other_seed = (
        visattn.experiment("dont-look", trials=3, seed=seed).tables["fefv_s"] for seed in (1, 1, 2)
    )
    assert first.equals(repeated)
    assert not first.equals(other_seed)


def test_linear_cells_fail_biased_competition_check():
    linear_overrides = {"hva.half_saturation": 25, "hva.max_rate": 100}
    findings = visattn.experiment("biased-competition", trials=1, parameters=linear_overrides)
    assert not findings.summary["effect"]["met"]
    assert re.search("poor probe.*MISSED", findings.text)


@pytest.mark.parametrize(
    ("name", "options", "expected_message"),
    [
        ("tuning", {"trials": 0}, "at least one trial"),
        ("rise-to-threshold", {"trials": 2}, "at least 3 trials"),
        ("it-search", {"parameters": {"timing.duration": 100}}, "no saccade"),
    ],
)
def test_unmeasurable_configuration_raises_error(name, options, expected_message):
    with pytest.raises(VisattnError, match=expected_message):
        visattn.experiment(name, **options)


def test_curve_fits_recover_generating_parameters():
    angles, contrasts = np.arange(-60, 61, 10), np.geomspace(0.01, 1, 15)
    assert fit_gaussian(angles, evaluate_gaussian(angles, 0.7, 18)) == pytest.approx(
        (0.7, 18), rel=1e-4
    )
    responses = contrasts**2 / (contrasts**2 + 0.08**2)
    assert compute_half_saturation(contrasts, responses) == pytest.approx(0.08, rel=0.02)
    assert compute_slope(angles, 5 - 3 * angles) == pytest.approx(-3)
    assert not RangeCheck("undefined", compute_slope([1, 1], [2, 3])).is_met


def test_manual_lists_preset_values_and_examples_run(tmp_path, monkeypatch, capsys):
    manual = MANUAL_PATH.read_text("utf-8")
    for name, value in (PHYSIOLOGY | PHYSIOLOGY_V1).items():
        text = value if isinstance(value, str) else f"{np.ravel(value)[0]:g}"
        assert f"| `{name}` | {text}" in manual
    monkeypatch.chdir(tmp_path)
    Path("views/tape").mkdir(parents=True)
    write_png(render_view("tape", 0).left, "views/tape/0.png")
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, namespace)
    assert namespace["cortex"].parameters.hva.normalisation == PHYSIOLOGY["hva.normalisation"]
    unattended_rate, attended_rate = map(float, capsys.readouterr().out.split())
    assert attended_rate > 1.2 * unattended_rate > 0
