"""Searches with several fixations, and cueing by one example image."""

import numpy as np
import pytest

from visattn import Cortex, Parameters, Run, VisattnError, search_batch
from visattn.model.example import from_example
from visattn.model.trials import runner
from visattn.stimuli.frames import Picture
from visattn.stimuli.rendered.demo_objects import render_background, render_view
from visattn.stimuli.scenes import compose_scene


@pytest.fixture(scope="module")
def distractor_scene():
    """A scene with two boxes that match the learned tape better than the tape does."""
    rng = np.random.default_rng(2)
    poses = {"box": ("box", -8), "other box": ("box", 5), "tape": ("tape", 54)}
    objects = {name: render_view(*pose) for name, pose in poses.items()}
    return compose_scene(objects, render_background(rng, (150, 420)), rng, scales=(1, 1))


def get_fixated_objects(scene, saccade):
    return [scene.get_selected_object(each.x, each.y) for each in saccade.path]


def create_scan_model(memory, parameters=None, fixations=5, **options):
    return Cortex(memory, parameters, suppression=False, fixations=fixations, **options)


def test_scan_continues_until_target_is_found(memory, distractor_scene):
    saccade = create_scan_model(memory).search(distractor_scene.frame, target="tape").saccade
    assert sorted(get_fixated_objects(distractor_scene, saccade)) == ["box", "other box", "tape"]
    assert [each.found for each in saccade.path] == [False, False, True]
    assert (np.diff([0, *(each.latency_ms for each in saccade.path)]) > 150).all()
    for fixation_count in (1, 2):
        run = create_scan_model(memory, fixations=fixation_count).search(
            distractor_scene.frame, target="tape"
        )
        assert run.path == saccade.path[:fixation_count]


def test_scan_repeats_location_without_inhibition_of_return(memory, distractor_scene):
    run = create_scan_model(memory, {"scan.inhibition": 0}).search(
        distractor_scene.frame, target="tape"
    )
    assert len(run.path) == 5
    assert len({(each.x, each.y) for each in run.path}) == 1


def test_scan_ends_when_no_candidate_remains(memory, small_scene):
    default, exhaustive = (
        create_scan_model(memory, changes, 50).search(small_scene.frame, target="bottle").saccade
        for changes in ({}, {"scan.least_fit": 0.02, "scan.doubt": 0})
    )
    assert (default.found, exhaustive.found) == (False, False)
    assert 1 <= default.fixations < exhaustive.fixations < 50


def test_scan_stops_on_low_evidence_target(memory, scene):
    cortex = Cortex(memory, {"readout.presence": 2}, fixations=5)
    saccade = cortex.search(scene.frame, target="box").saccade
    assert (get_fixated_objects(scene, saccade), saccade.found) == (["box"], False)


def test_fixation_timeout_keeps_previous_saccades(memory, distractor_scene):
    first, second, third = (
        create_scan_model(memory).search(distractor_scene.frame, target="tape").path
    )
    # The duration counts from the scene's reappearance, `timing.onset` after a saccade.
    duration_ms = third.latency_ms - second.latency_ms - Parameters().timing.onset - 1
    cortex = create_scan_model(memory, {"timing.duration": duration_ms})
    assert cortex.search(distractor_scene.frame, target="tape").path == (first, second)


@pytest.mark.parametrize("engine", ["brian", "cpp"])
def test_engines_agree_on_scan_path(memory, distractor_scene, engine):
    numba_model, other_model = create_scan_model(memory), create_scan_model(memory, engine=engine)
    sight = numba_model.look(distractor_scene.frame)
    (saccade,) = search_batch([other_model.plan(other_model.look(sight), target="tape")])
    assert saccade == numba_model.saccade(sight, target="tape")


def test_batch_of_spiking_searches_equals_single_searches(memory, distractor_scene, monkeypatch):
    monkeypatch.setattr(runner, "_MAX_BUFFERED_TRIALS", 3)
    cortex = create_scan_model(memory, spiking=True)
    sight = cortex.look(distractor_scene.frame)
    cues = [{"target": name, "seed": seed} for seed in range(4) for name in ("box", "tape")]
    saccades = list(search_batch(cortex.plan(sight, **cue) for cue in cues))
    assert saccades == [cortex.saccade(sight, **cue) for cue in cues]
    assert [get_fixated_objects(distractor_scene, saccade)[-1] for saccade in saccades[1::2]] == [
        "tape"
    ] * 4
    assert min(saccade.fixations for saccade in saccades[1::2]) > 1


def test_run_records_saves_and_plots_scan_path(memory, distractor_scene, tmp_path):
    run = create_scan_model(memory, spiking=True).search(distractor_scene.frame, target="tape")
    assert (np.diff(run.time_ms) == 1).all()
    crossings = run.time_ms[run.recordings["fefm"].max(axis=(1, 2, 3)) > 0.8]
    assert crossings.tolist() == [each.latency_ms for each in run.path]
    assert run.spikes["fefm"]["time_ms"][-1] == run.saccade.latency_ms
    run.save(tmp_path / "run.nc")
    assert Run.load(tmp_path / "run.nc").path == run.path
    texts = run.plot(tmp_path / "figure.png").axes[0].child_axes[0].texts
    labels = [text for text in texts if text.get_visible()]
    assert [label.xy for label in labels] == [(each.x, each.y) for each in run.path]


def test_recording_limit_covers_all_fixations(memory, scene):
    with pytest.raises(VisattnError, match="could take"):
        create_scan_model(memory, fixations=1000).search(scene.frame, target="tape")


@pytest.mark.parametrize("kind", ["alpha", "plain", "crop"])
def test_single_example_image_finds_object(scene, kind):
    rng = np.random.default_rng(0)
    view = render_view("bottle", 5)
    clutter = Picture(rng.random((120, 120, 3), np.float32))
    photograph = compose_scene({"object": view}, type(view)(clutter), rng, scales=(1, 1))
    rows, columns = photograph.masks["object"].nonzero()
    crop = photograph.frame.left.pixels[min(rows) : max(rows), min(columns) : max(columns)]
    example = {"alpha": view.left, "plain": view.left.composite_over(0.1), "crop": crop}[kind]
    run = Cortex(from_example(example)).search(scene.frame, target="example")
    assert (get_fixated_objects(scene, run.saccade), run.saccade.found) == (["bottle"], True)


def test_base_memory_prevents_saccade_to_similar_distractor(memory, scene):
    example = render_view("tape", 30).left
    for base_memory, expected in ((None, "box"), (memory, "tape"), (memory.only(["box"]), "tape")):
        cued = from_example(example, "tape", memory=base_memory)
        assert (cued.owners == cued.index("tape")).sum() == 1
        assert get_fixated_objects(
            scene, Cortex(cued).search(scene.frame, target="tape").saccade
        ) == [expected]


def test_example_takes_name_of_matching_object(memory):
    example = render_view("tape", 12).left
    assert from_example(example, memory=memory).objects == ("box", "bottle", "tape")
    assert from_example(example, memory=memory.only(["box"])).objects == ("box", "example")
    with pytest.raises(VisattnError, match="shows no object"):
        from_example(np.zeros((90, 90)))
