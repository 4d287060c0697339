"""The plots of timed trials: their time axis, events, screen and optional areas."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from visattn import Cortex, Run, Trial, VisattnError, plot, plots
from visattn.analysis.run import SPIKE

RELEASED_RUN_PATH = Path(__file__).parents[1] / "release" / "format_1" / "spiking_run.nc"
SCENE_AXIS, TRIAL_AXIS = "Time from scene onset (ms)", "Time from trial start (ms)"


@pytest.fixture(scope="module")
def search_run(cortex, scene):
    return cortex.search(scene.frame, target="tape")


@pytest.fixture(scope="module")
def delayed_run(cortex, scene):
    trial = Trial(1500).cue_target("tape", stop_ms=100).show_scene(scene.frame, start_ms=600)
    return cortex.run_trials(trial, record="object_memory")[0]


@pytest.fixture(scope="module")
def blank_run(cortex):
    trial = Trial(500).inject_current("fefm", location=(60, 300), radius_px=24, amplitude=2)
    return cortex.run_trials(trial.inject_current("fefm", amplitude=1, start_ms=400))[0]


@pytest.fixture(scope="module")
def covert_run(cortex, scene):
    """A trial with two cues, two scenes and both optional areas, but no saccade."""
    trial = (
        Trial(500)
        .cue_target("box", start_ms=20, stop_ms=80)
        .cue_target("tape", "bottle", start_ms=100, stop_ms=150)
        .cue_location((390, 85), start_ms=150, stop_ms=200)
        .hold_fixation()
        .show_scene(np.zeros((360, 480)), start_ms=50, stop_ms=100)
        .show_scene(scene.frame, start_ms=200, stop_ms=400)
        .silence_area("fefv_s", start_ms=350)
    )
    return cortex.run_trials(trial, record="object_memory")[0]


def create_axes():
    return Figure((8, 6)).add_subplot()


def get_curves(ax):
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    return {label: line.get_ydata() for label, line in zip(labels, ax.lines, strict=False)}


def read_event_strip(ax):
    """Return the (start, stop) of each bar and the time of each marker, by row label."""
    (strip,) = ax.child_axes
    rows = {
        bars.get_gid(): [tuple(path.get_extents().intervalx) for path in bars.get_paths()]
        for bars in strip.collections
    }
    rows |= {line.get_gid(): list(line.get_xdata()) for line in strip.lines}
    assert [label.get_text() for label in strip.get_yticklabels()] == list(rows)
    assert strip.get_xlim() == ax.get_xlim()
    return rows


def get_visible_texts(ax):
    return [text.get_text() for text in ax.texts if text.get_visible()]


def get_box_names(ax):
    return {patch.get_gid() for patch in ax.patches} - {None}


def has_colour(pixels):
    return np.ptp(pixels[..., :3], axis=-1).max() > 30


def is_scene_rendered(ax):
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    left, bottom, right, top = ax.get_window_extent().extents.astype(int)
    return has_colour(np.asarray(canvas.buffer_rgba())[::-1][bottom:top, left:right])


def add_spike(run, time_ms):
    return replace(run, spikes={"fefm": np.array([(time_ms, 0, 21, 28)], SPIKE)})


@pytest.mark.parametrize("plot_function", [plots.time_courses, plots.raster, plots.psth])
def test_time_axis_is_that_of_run(plot_function, search_run, delayed_run):
    for run, label, start_ms in (
        (add_spike(search_run, 100), SCENE_AXIS, -50),
        (Run.load(RELEASED_RUN_PATH), SCENE_AXIS, -50),
        (add_spike(delayed_run, 700), TRIAL_AXIS, 0),
    ):
        ax, end_ms = plot_function(run, ax=create_axes()), run.history_ms[-1]
        assert ax.get_xlabel() == label
        assert ax.get_xlim() == pytest.approx((start_ms, end_ms), abs=0.06 * (end_ms - start_ms))
        assert len(ax.child_axes) == (label == TRIAL_AXIS)


def test_search_without_cue_period_is_plotted_as_search(cortex, scene):
    run = cortex.with_parameters({"timing.onset": 0}).search(scene.frame, target="tape")
    ax = plots.time_courses(run, ax=create_axes())
    assert (ax.get_xlabel(), ax.child_axes) == (SCENE_AXIS, [])


def test_event_strip_marks_events_and_responses(delayed_run, blank_run, covert_run):
    saccade_ms = 600 + delayed_run.saccade.latency_ms
    assert read_event_strip(plots.time_courses(delayed_run, ax=create_axes())) == {
        "target cue": [(0, 100)],
        "scene": [(600, saccade_ms)],
        "saccade": [saccade_ms],
    }
    # The second current would have begun after the saccade.
    assert read_event_strip(plots.time_courses(blank_run, ax=create_axes())) == {
        "FEFm current": [(0, blank_run.saccade.latency_ms)],
        "saccade": [blank_run.saccade.latency_ms],
    }
    assert read_event_strip(plots.time_courses(covert_run, ax=create_axes())) == {
        "target cue": [(20, 80), (100, 150)],
        "location cue": [(150, 200)],
        "scene": [(50, 100), (200, 400)],
        "fixation hold": [(0, 500)],
        "FEFv-s lesion": [(350, 500)],
        "detection": [200 + covert_run.detection_ms],
    }


def test_psth_marks_shared_events_and_rejects_mixed_axes(cortex, scene, delayed_run, search_run):
    trial = Trial(300).cue_target("tape", stop_ms=100).show_scene(scene.frame, start_ms=200)
    runs = [add_spike(run, 250) for run in (*cortex.run_trials(trial), delayed_run)]
    assert read_event_strip(plots.psth(runs, ax=create_axes())) == {"target cue": [(0, 100)]}
    with pytest.raises(VisattnError, match="runs must share a time axis"):
        plots.psth([*runs, add_spike(search_run, 100)])


def test_saccade_appears_at_scene_onset_plus_latency(delayed_run):
    saccade_ms = 600 + delayed_run.saccade.latency_ms
    for time_ms, is_expected in ((saccade_ms - 1, False), (saccade_ms, True), (None, True)):
        ax = plots.scene(delayed_run, time_ms, ax=create_axes())
        (marker,) = (line for line in ax.lines if line.get_marker() == "x")
        assert marker.get_visible() == is_expected


def test_scene_and_v1_are_shown_only_while_scene_is_visible(search_run, covert_run, blank_run):
    for run, time_ms, notes in (
        (search_run, -10, ["blank screen"]),
        (search_run, 0, []),
        (covert_run, 10, ["blank screen"]),
        (covert_run, 70, ["earlier scene"]),
        (covert_run, 199, ["blank screen"]),
        (covert_run, 200, []),
        (covert_run, 401, ["blank screen"]),
        (blank_run, None, ["blank screen"]),
    ):
        ax = plots.scene(run, time_ms, ax=create_axes())
        assert get_visible_texts(ax) == notes
        assert is_scene_rendered(ax) == (not notes)
        (v1_image,) = plots.area(run, "v1", time_ms, ax=create_axes()).images
        assert v1_image.get_array().any() == (not notes)
    assert is_scene_rendered(plots.scene(covert_run, ax=create_axes()))


def test_animation_shows_scene_from_its_onset(delayed_run, tmp_path):
    plots.animate(delayed_run, tmp_path / "trial.gif")
    scene_region, v1_region = np.s_[110:240, 70:280], np.s_[410:460, 25:90]
    is_scene_shown, is_v1_active = [], []
    with Image.open(tmp_path / "trial.gif") as animation:
        for index in range(animation.n_frames):
            animation.seek(index)
            pixels = np.array(animation.convert("RGB"))
            is_scene_shown.append(has_colour(pixels[scene_region]))
            is_v1_active.append(pixels[v1_region].std() > 10)
    assert is_scene_shown == is_v1_active == sorted(is_scene_shown)
    assert np.mean(is_scene_shown) == pytest.approx(1 - 600 / delayed_run.history_ms[-1], abs=0.02)


def test_default_locations_include_targets_cues_and_electrodes(covert_run, blank_run):
    curves = get_curves(plots.time_courses(covert_run, "spatial_attention", ax=create_axes()))
    assert set(curves) == {
        "tape (best fit)",
        "bottle (best fit)",
        "box",
        "cued location",
        "elsewhere",
    }
    assert [label for label, rates in curves.items() if rates.max() > 1] == ["cued location"]
    curves = get_curves(plots.time_courses(blank_run, ax=create_axes()))
    assert list(curves) == ["electrode", "elsewhere"]
    assert curves["electrode"][-1] > 0.8


def test_object_memory_has_one_curve_per_target_cell(covert_run, blank_run, memory):
    curves = get_curves(plots.time_courses(covert_run, "object_memory", ax=create_axes()))
    is_held = {
        name: (curves.pop(f"{name} as target")[[70, -1]] > 0.9).tolist() for name in memory.objects
    }
    assert is_held == {"box": [True, False], "bottle": [False, True], "tape": [False, True]}
    assert list(curves) == ["distractors"]
    with pytest.raises(VisattnError, match="not retinotopic"):
        plots.time_courses(covert_run, "object_memory", {"here": (1, 1)})
    with pytest.raises(VisattnError, match='record="object_memory"'):
        plots.time_courses(blank_run, "object_memory")


def test_other_non_retinotopic_area_shows_most_active_cells(blank_run):
    rates = np.ones((len(blank_run.time_ms), 1, 1, 1)) * np.arange(8)[:, None, None]
    run = replace(blank_run, recordings={"pool": rates})
    curves = get_curves(plots.time_courses(run, "pool", ax=create_axes()))
    expected = {f"cell {index}": index for index in range(2, 8)} | {"other cells": 1}
    assert {label: curve[0] for label, curve in curves.items()} == expected


def test_circuit_shows_location_cue_and_only_modified_readouts(
    search_run, covert_run, memory, scene
):
    paper_areas = {"v1", "v1_disparity", "object_memory", "hva_e", "hva_s"}
    paper_areas |= {"fefv_e", "fefv_s", "fefm"}
    cut_run = Cortex(memory, cut="recognition_gate").search(scene.frame, target="tape")
    for run, added_areas in (
        (search_run, set()),
        (covert_run, {"spatial_attention"}),
        (cut_run, {"recognition"}),
    ):
        assert get_box_names(plots.circuit(run, ax=create_axes())) == paper_areas | added_areas


def test_circuit_shows_task_at_its_time(covert_run, blank_run):
    for run, time_ms, expected_text in (
        (covert_run, 10, "before the cue"),
        (covert_run, 50, "earlier cue"),
        (covert_run, 100, f"find {covert_run.target}"),
        (blank_run, None, "no target"),
        (blank_run, None, "no scene"),
    ):
        assert expected_text in get_visible_texts(plots.circuit(run, time_ms, ax=create_axes()))


def test_caption_describes_target_and_responses(delayed_run, blank_run, covert_run):
    latency_ms, detection_ms = delayed_run.saccade.latency_ms, covert_run.detection_ms
    for run, expected_text in (
        (delayed_run, f"at {600 + latency_ms:g} ms (latency {latency_ms:g} ms), on tape: target"),
        (blank_run, "<p>Trial with no target: saccade to x=60, y=300 at "),
        (blank_run, f" at {blank_run.saccade.latency_ms:g} ms</p>"),
        (covert_run, f"at {200 + detection_ms:g} ms (latency {detection_ms:g} ms); no saccade"),
    ):
        assert expected_text in run._repr_html_()


@pytest.mark.parametrize("kind", ["summary", "scene", "time-courses"])
def test_stored_run_is_plotted_identically(covert_run, kind, tmp_path):
    covert_run.save(tmp_path / "run.nc")
    plot(covert_run, tmp_path / "original.png", kind=kind)
    plot(tmp_path / "run.nc", tmp_path / "stored.png", kind=kind)
    assert (tmp_path / "stored.png").read_bytes() == (tmp_path / "original.png").read_bytes()
