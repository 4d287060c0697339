import pytest

from visattn import Cortex, Parameters, Trial, VisattnError, VisattnWarning
from visattn.model.parameters import parse_assignments
from visattn.populations import fef
from visattn.simulations.protocol import paper_conditions


@pytest.fixture(scope="module")
def sight(cortex, small_scene):
    return cortex.look(small_scene.frame)


@pytest.mark.parametrize("options", [{"feedback": "none"}, {"suppression": False}])
def test_suppression_weight_contradicts_option(memory, options):
    changes, model = {"fefm.suppression": 0.5}, Cortex(memory, {"fefm.suppression": 0}, **options)
    for apply_changes in (
        lambda: Cortex(memory, changes, **options),
        lambda: Cortex(memory, Parameters().updated(changes), **options),
        lambda: model.with_parameters(changes),
        lambda: model.run_trials(Trial(10).set_parameters(changes)),
    ):
        with pytest.raises(
            VisattnError, match=f"suppression=0.5 contradicts {next(iter(options))}"
        ):
            apply_changes()


def test_fixations_must_agree_with_parameter(memory):
    with pytest.raises(VisattnError, match=r"fixations=3 contradicts scan.fixations=5"):
        Cortex(memory, {"scan.fixations": 5}, fixations=3)
    for parameters in ({"scan.fixations": "3"}, Parameters()):
        assert Cortex(memory, parameters, fixations=3).parameters.scan.fixations == 3


def test_repeated_assignment_is_rejected():
    with pytest.raises(VisattnError, match=r"fefm.tau is set twice, to 50 and to 60"):
        parse_assignments(["fefm.tau=50", "fefm.tau=60"])


def test_control_condition_omits_suppression_weight(memory):
    models = paper_conditions(memory, {"fefm.suppression": 0.5})
    assert [models[name].parameters.fefm.suppression for name in ("C1", "C2")] == [0.5, 0]


@pytest.mark.parametrize(
    ("changes", "options", "requirement"),
    [
        ({"scan.radius": 60}, {}, "scan.fixations above 1"),
        ({"feedback.gain": 2}, {}, "an outside source"),
        ({"hva.pool_width": 2}, {}, "hva.normalisation above 0"),
        ({"fefm.release": 100, "fefm.initial_fixation": 0}, {}, "fefm.initial_fixation above 0"),
        ({"detection.threshold": 1}, {}, "a Trial that holds fixation"),
        ({"hva.distractor_gain": 5}, {"feedback": "none"}, '"suppression" in feedback'),
        ({"fefm.suppression": 2}, {"cut": "signal_3b"}, "signal_3b, which is cut"),
        (
            {"fefm.release": 100},
            {"equations": {"fefm": fef.MOVEMENT.replace("/ release", "/ (250*ms)")}},
            "an equation that uses it",
        ),
    ],
)
def test_ineffective_parameter_is_reported(memory, sight, changes, options, requirement):
    with pytest.warns(VisattnWarning, match=f"{next(iter(changes))} has no effect.*{requirement}"):
        Cortex(memory, changes, engine="brian", **options).plan(sight, target="tape")


def test_parameter_is_reported_only_if_no_trial_uses_it(cortex, sight):
    model, trial = cortex.with_parameters({"scan.radius": 60}), Trial(10).show_scene(sight)
    assert len(model.run_trials(trial, parameters={"scan.fixations": [1, 2]})) == 2
    with pytest.warns(VisattnWarning, match=r"timing.duration has no effect.* without duration_ms"):
        cortex.run_trials(trial, parameters={"timing.duration": 100})
    with pytest.warns(VisattnWarning, match=r"fefm.tau in parameters has no effect"):
        cortex.run_trials(trial.set_parameters({"fefm.tau": 70}), parameters={"fefm.tau": 80})


def test_ignore_without_suppression_is_reported(memory, sight):
    with pytest.warns(VisattnWarning, match="ignore has no effect"):
        Cortex(memory, feedback="none").search(sight, target="tape", ignore="box")


def test_paper_conditions_accept_parameters_object(memory):
    models = paper_conditions(memory, Parameters().updated({"fefm.tau": 70, "fefm.suppression": 2}))
    assert [models[name].parameters.fefm.suppression for name in ("C1", "C2")] == [2, 0]
    assert models["C2"].parameters.fefm.tau == 70
