"""Timed cues, scenes, fixation, currents and lesions, and the responses that they produce."""

import numpy as np
import pytest
from brian2 import ms

from visattn import Cortex, Maps, Source, Trial, VisattnError
from visattn.stimuli.rendered.demo_objects import render_view

OBJECTS = ("bottle", "box", "tape")
ELECTRODE = (60, 300)
NOISY_MODELS = {"rate": {"parameters": {"rate.noise": 0.3}}, "spiking": {"spiking": True}}


def make_delayed_trial(sight, target, **options):
    return Trial(1500).cue_target(target, stop_ms=100, **options).show_scene(sight, start_ms=600)


def make_search_trial(sight, target):
    return Trial(800).cue_target(target).show_scene(sight, start_ms=50)


def get_selected_object(scene, run):
    return scene.get_selected_object(run.saccade.x, run.saccade.y)


def get_centre(scene, name):
    return tuple(np.argwhere(scene.masks[name]).mean(axis=0)[::-1])


def test_search_equals_its_trial(cortex, sight):
    search = cortex.search(sight, target="tape", record="hva_e")
    (run,) = cortex.run_trials(make_search_trial(sight, "tape"), record="hva_e")
    assert run.saccade == search.saccade
    np.testing.assert_array_equal(run.recordings["hva_e"], search.recordings["hva_e"])
    np.testing.assert_array_equal(run.time_ms, search.time_ms + 50)
    assert (run.scene_onset_ms, search.scene_onset_ms) == (50, 0)
    assert run.time_ms[-1] == run.scene_onset_ms + run.saccade.latency_ms


def test_cue_is_held_through_a_delay_on_numba_and_brian(memory, cortex, scene, sight):
    trials = [make_delayed_trial(sight, name) for name in OBJECTS]
    reference = Cortex(memory, engine="brian").run_trials(trials)
    for name, run, expected in zip(OBJECTS, cortex.run_trials(trials), reference, strict=True):
        assert (run.saccade.found, run.saccade.recognised) == (True, name)
        assert get_selected_object(scene, run) == name
        assert run.saccade.latency_ms == pytest.approx(expected.saccade.latency_ms, abs=1)


@pytest.mark.parametrize("options", NOISY_MODELS.values(), ids=NOISY_MODELS)
def test_noisy_cells_hold_only_the_cue(memory, sight, options):
    trial = make_delayed_trial(sight, memory.objects[0], ignore=())
    cortex = Cortex(memory, **options).with_parameters({"scene.matching": "dense"})
    for run in cortex.run_trials(trial, repeat_count=8, record="object_memory"):
        held, *others = run.recordings["object_memory"][400:600].mean(axis=0).ravel()
        assert held == pytest.approx(1, abs=0.3)
        assert max(others) < 0.1
        assert run.saccade.found


def test_cue_is_forgotten_without_recurrence(cortex, sight):
    trial = make_delayed_trial(sight, "tape")
    (run,) = cortex.run_trials(
        trial, parameters={"object_memory.recurrence": 0}, record="object_memory"
    )
    rate = run.recordings["object_memory"][:, 2, 0, 0]
    np.testing.assert_allclose(rate[100:200], (1 - 0.9**100) * 0.9 ** np.arange(1, 101), atol=1e-6)
    assert not run.saccade.found


def test_later_cue_replaces_the_earlier_one(cortex, scene, sight):
    trial = make_delayed_trial(sight, "box").cue_target("bottle", start_ms=300, stop_ms=330)
    (run,) = cortex.run_trials(trial, record="object_memory")
    np.testing.assert_allclose(
        run.recordings["object_memory"][599].ravel(), [0, 1, 0, 1, 0, 1], atol=1e-3
    )
    assert (run.target, get_selected_object(scene, run)) == ("bottle", "bottle")


def test_any_of_several_targets_is_found(cortex, sight):
    (run,) = cortex.run_trials(make_delayed_trial(sight, ["bottle", "tape"]))
    assert (run.target, run.ignored) == ("bottle or tape", ("box",))
    assert run.saccade.found
    assert run.saccade.recognised in ("bottle", "tape")


def test_image_is_a_cue(cortex, scene):
    (run,) = cortex.run_trials(make_delayed_trial(scene.frame, render_view("bottle", 15).left))
    assert run.saccade.found
    assert get_selected_object(scene, run) == "bottle"


def test_duration_counts_from_the_scene_onset(cortex, sight):
    late = cortex.with_parameters({"timing.onset": 600})
    assert late.saccade(sight, target="tape").found
    run = late.with_parameters({"timing.duration": 80}).search(sight, target="tape")
    assert (run.time_ms[0], run.time_ms[-1], run.path) == (-599, 80, ())


@pytest.mark.parametrize("options", NOISY_MODELS.values(), ids=NOISY_MODELS)
def test_blank_screen_with_noise_gives_no_saccade(memory, options):
    trials = [Trial(2000), Trial(2000).cue_target("tape").show_scene(np.full((360, 480), 0.5))]
    for run in Cortex(memory, **options).run_trials(trials, repeat_count=3):
        assert np.isnan([run.saccade.x, run.saccade.y]).all()
        assert not run.saccade.found


def test_scene_that_has_gone_gives_no_saccade(cortex, sight):
    (run,) = cortex.run_trials(
        Trial(3000).cue_target("tape").show_scene(sight, stop_ms=20), record="hva_e"
    )
    assert run.recordings["hva_e"][19].max() > 0.3
    assert not run.path
    assert run.recordings["hva_e"][-1].max() < 1e-30


@pytest.mark.parametrize("engine", ["numba", "brian"])
def test_current_into_fefm_evokes_a_saccade_to_the_electrode(memory, engine):
    trial = Trial(400).inject_current(
        "fefm", location=ELECTRODE, radius_px=24, amplitude=1, start_ms=100
    )
    (run,) = Cortex(memory, engine=engine).run_trials(trial)
    assert (run.saccade.x, run.saccade.y) == pytest.approx(ELECTRODE, abs=3)
    # Fixation exceeds the competition, so r = 1 - (1 - dt / tau) ** steps until it reaches 0.8.
    assert run.saccade.latency_ms == 100 + np.ceil(np.log(0.2) / np.log(1 - 1 / 65))
    assert (run.saccade.found, run.saccade.recognised) == (False, None)


def test_current_evokes_a_saccade_from_spiking_cells(memory):
    trial = Trial(600).inject_current("fefm", location=ELECTRODE, radius_px=24, amplitude=2)
    for run in Cortex(memory, spiking=True).run_trials(trial, repeat_count=4):
        assert (run.saccade.x, run.saccade.y) == pytest.approx(ELECTRODE, abs=12)


def test_held_fixation_delays_the_saccade(cortex, sight):
    trial = Trial(1200).cue_target("tape").show_scene(sight).hold_fixation(stop_ms=500)
    stimulated = trial.inject_current("fefm", location=ELECTRODE, radius_px=24, amplitude=5)
    run, forced = cortex.run_trials([trial, stimulated])
    assert run.saccade.found
    assert 600 < run.saccade.latency_ms < 800
    assert forced.saccade.latency_ms == 501


@pytest.mark.parametrize("options", [{}, {"spiking": True}, {"engine": "brian"}], ids=str)
def test_silenced_hva_e_finds_nothing(memory, sight, options):
    trial = make_search_trial(sight, "tape").silence_area("hva_e")
    (run,) = Cortex(memory, **options).run_trials(trial, record=["hva_e", "hva_s.target_match"])
    assert not run.recordings["hva_e"].any()
    assert not run.recordings["hva_s.target_match"].any()
    assert (run.saccade.found, run.saccade.recognised) == (False, None)


@pytest.mark.parametrize("area", ["hva_e", "recognition", "v1"])
def test_lesion_impairs_recognition_at_an_evoked_saccade(cortex, scene, sight, area):
    region = {"location": get_centre(scene, "tape"), "radius_px": 80}
    trial = make_search_trial(sight, "tape").inject_current(
        "fefm", location=region["location"], radius_px=24, amplitude=3, start_ms=100
    )
    intact, lesioned = cortex.run_trials([trial, trial.silence_area(area, **region)])
    assert get_selected_object(scene, intact) == get_selected_object(scene, lesioned) == "tape"
    assert intact.saccade.found
    assert (lesioned.saccade.found, lesioned.saccade.recognised) == (False, None)


def test_silenced_object_memory_recognises_but_finds_nothing(cortex, sight):
    (run,) = cortex.run_trials(make_search_trial(sight, "box").silence_area("object_memory"))
    assert (run.saccade.found, run.saccade.recognised) == (False, "box")


def test_saccade_that_a_lesion_diverts_reports_the_object_that_it_lands_on(cortex, scene, sight):
    trial = make_search_trial(sight, "tape").silence_area(
        "fefm", location=(400, 240), radius_px=180
    )
    (run,) = cortex.run_trials(trial)
    assert get_selected_object(scene, run) == run.saccade.recognised == "box"
    assert not run.saccade.found


def test_lesion_is_limited_to_its_region_and_time(cortex, sight):
    trial = make_search_trial(sight, "box").silence_area(
        "fefv_e", location=(137.5, 221.5), radius_px=13, start_ms=80, stop_ms=90
    )
    dense = cortex.with_parameters({"scene.matching": "dense"})  # no other cell is then silent
    rates = dense.run_trials(trial, record="fefv_e")[0].recordings["fefv_e"][60:120, 0]
    steps, rows, columns = np.nonzero(rates == 0)
    assert set(steps + 60) == set(range(80, 90))
    assert set(zip(rows, columns, strict=True)) == {
        (18, 11),
        (17, 11),
        (19, 11),
        (18, 10),
        (18, 12),
    }


def test_silencing_hva_s_equals_cutting_suppression(memory, cortex, sight):
    (run,) = cortex.run_trials(make_search_trial(sight, "tape").silence_area("hva_s"))
    assert run.saccade == Cortex(memory, suppression=False).saccade(sight, target="tape")


def test_location_cue_speeds_responses_and_decays_with_the_delay(cortex, scene, sight):
    def make_trial(name, onset_ms):
        return (
            Trial()
            .cue_target("bottle")
            .cue_location(get_centre(scene, name), radius_px=48, stop_ms=50)
            .show_scene(sight, start_ms=onset_ms)
        )

    trials = [make_trial(name, onset) for onset in (100, 400, 2500) for name in ("bottle", "tape")]
    for response, held_trials in (
        ("latency_ms", trials),
        ("detection_ms", [t.hold_fixation() for t in trials]),
    ):
        table = cortex.run_trials(
            held_trials, parameters={"readout.latency": "interpolated"}
        ).to_dataframe()
        valid, invalid = table[response].to_numpy().reshape(3, 2).T
        early, late, vanished = invalid - valid
        assert early > late > 3
        assert abs(vanished) < 0.1


def test_covert_response_needs_the_target_and_fefv(cortex, small_scene):
    trial = Trial(500).hold_fixation().show_scene(cortex.look(small_scene.frame), start_ms=100)
    present = trial.cue_target("tape")
    hit, absent, lesioned = cortex.run_trials(
        [present, trial.cue_target("bottle"), present.silence_area("fefv_e")], record="detection"
    )
    assert not hit.path
    is_above = hit.recordings["detection"].max(axis=(1, 2, 3)) > hit.settings["detection.threshold"]
    assert hit.detection_ms == hit.time_ms[is_above][0] - 100
    assert np.isnan([absent.detection_ms, lesioned.detection_ms]).all()


def test_response_time_counts_from_the_scene_that_evoked_it(cortex, small_scene):
    trial = (
        Trial(500).hold_fixation().cue_target("tape").show_scene(small_scene.frame, start_ms=100)
    )
    mask = np.full(small_scene.frame.left.shape, 0.5)
    plain, masked = cortex.run_trials([trial, trial.show_scene(mask, start_ms=300)])
    assert (masked.scene_onset_ms, masked.detection_ms) == (100, plain.detection_ms)


@pytest.mark.parametrize("engine", ["numba", "brian"])
def test_interpolated_latency_is_the_threshold_crossing(memory, small_scene, engine):
    cortex = Cortex(memory, {"readout.latency": "interpolated"}, engine=engine)
    run = cortex.search(small_scene.frame, target="tape")
    peaks = run.recordings["fefm"].max(axis=(1, 2, 3))
    assert run.saccade.latency_ms == pytest.approx(
        np.interp(0.8, peaks[-2:], run.time_ms[-2:]), abs=1e-3
    )


def test_interpolated_latency_follows_small_changes(cortex, sight):
    parameters = {"fefm.tau": np.linspace(65, 65.5, 6), "readout.latency": "interpolated"}
    latencies = (
        cortex.run_trials(make_search_trial(sight, "tape"), parameters=parameters)
        .to_dataframe()
        .latency_ms
    )
    assert (np.diff(latencies) > 0).all()
    assert np.ptp(latencies) < 1.5


def test_later_scene_covers_the_earlier_one(cortex, scene, sight):
    mirrored = scene.frame.left.pixels[:, ::-1]
    trial = Trial(900).cue_target("bottle").show_scene(sight).show_scene(mirrored, start_ms=60)
    (run,) = cortex.run_trials(trial)
    assert run.scene_onset_ms == 60
    assert scene.get_selected_object(479 - run.saccade.x, run.saccade.y) == "bottle"


def test_scan_continues_with_the_remembered_target(memory, scene, sight):
    (run,) = Cortex(memory, suppression=False, fixations=3).run_trials(
        make_delayed_trial(sight, "tape")
    )
    assert [saccade.recognised for saccade in run.path] == ["box", "tape"]
    np.testing.assert_array_equal(run.time_ms, np.arange(1, 601 + run.saccade.latency_ms))


def test_scan_outlasts_a_fixation_hold(cortex, sight):
    trial = Trial().cue_target("tape").show_scene(sight).hold_fixation(start_ms=280, stop_ms=1500)
    (run,) = cortex.run_trials(trial, parameters={"scan.fixations": 3, "fefm.suppression": 0})
    assert run.saccade.found
    assert run.saccade.latency_ms > 1500


def test_feedback_source_follows_the_latest_cue(memory, sight):
    class RecordingSource(Source):
        def maps(self, seen, target, ignored):
            targets.append(target)
            return Maps()

    targets = []
    trial = make_delayed_trial(sight, "box").cue_target("tape", start_ms=200, stop_ms=300)
    Cortex(memory, feedback=RecordingSource()).run_trials(trial)
    assert targets == ["tape"]


def test_trial_is_immutable_and_copies_its_pixels(cortex, scene):
    pixels, base = scene.frame.left.pixels.copy(), Trial(600).cue_target("bottle")
    trial = base.show_scene(pixels)
    pixels[:] = 0
    blank, shown = cortex.run_trials([base, trial])
    assert not blank.path
    assert shown.saccade.found


@pytest.mark.parametrize(
    ("make_trial", "message"),
    [
        (lambda: Trial(-1), "duration_ms must be .* got -1"),
        (lambda: Trial(1500 * ms), "duration_ms must be a plain number"),
        (lambda: Trial(0.2), "1 to 10,000,000 steps"),
        (lambda: Trial(100).hold_fixation(start_ms=100), "start_ms=100 is not before"),
        (lambda: Trial().hold_fixation(start_ms=5, stop_ms=5), "stop_ms=5 is not after"),
        (lambda: Trial().hold_fixation(stop_ms=0.1), "shorter than timing.dt=1"),
        (lambda: Trial().cue_target([]), "needs an object's name"),
        (lambda: Trial().cue_target("tap"), "Did you mean 'tape'"),
        (lambda: Trial().cue_target("tape", ignore="tape"), "both the target and"),
        (lambda: Trial().cue_location((1, 2, 3)), r"location must be \(x, y\)"),
        (lambda: Trial().cue_location((300, 400)), "outside the screen of 480 x 360"),
        (lambda: Trial().silence_area("fefm", location=(1, 1)), "both location and radius_px"),
        (lambda: Trial().silence_area("fef_m"), "Did you mean 'fefm'"),
        (lambda: Trial().silence_area("outside"), "outside: silence_area needs"),
        (
            lambda: Trial().silence_area("object_memory", location=(1, 1), radius_px=9),
            "not retinotopic",
        ),
        (lambda: Trial().inject_current("v1", amplitude=1), "v1: inject_current needs"),
        (lambda: Trial().inject_current("fefm", amplitude=np.nan), "amplitude must be"),
        (lambda: Trial().show_scene("a.png").show_scene("b.png"), "Two scenes have start_ms=0"),
        (lambda: Trial().show_scene(("a.png", "b.png")), "image must be a path"),
        (lambda: Trial().show_scene("missing.png"), "missing.png"),
        (
            lambda: Trial().show_scene(np.ones((90, 90))).show_scene(np.ones((90, 99)), start_ms=9),
            "90 x 90 and 99 x 90",
        ),
        (lambda: Trial(screen_size_px=(10**5, 10**5)), "exceeds this memory's limit"),
        (lambda: Trial().set_parameters({"fefm.tua": 1}), "Did you mean 'fefm.tau'"),
        (lambda: "left.png", "trials must be a Trial"),
        (lambda: [], "trials must have 1 to"),
    ],
)
def test_invalid_trial_names_its_cause(cortex, make_trial, message):
    with pytest.raises(VisattnError, match=message):
        cortex.run_trials(make_trial())
