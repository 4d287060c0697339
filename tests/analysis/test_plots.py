"""The plots of runs and memories."""

import re
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from io import BytesIO
from itertools import combinations

import numpy as np
import pytest
from brian2 import Synapses, ms
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from visattn import Cortex, Run, Saccade, Trial, VisattnError, measure_v1, plots
from visattn.analysis.run import SPIKE
from visattn.populations.patterns import MAX_OVER_FEATURES

SPECIAL_NAMES = ("<b>x</b>", "a$b_{c", "_$x$")


@pytest.fixture(scope="module")
def run(cortex, scene):
    return cortex.search(scene.frame, target="tape")


@pytest.fixture(scope="module")
def lesioned_run(memory, scene):
    return Cortex(memory, suppression=False).search(scene.frame, target="tape")


def create_axes(width=8, height=6):
    return Figure((width, height)).add_subplot()


def replace_spikes(run, *spikes, end_ms):
    """Return a copy of `run` with these FEFm spikes, each (time_ms, plane, row, column)."""
    times = np.linspace(-49, end_ms, len(run.history_ms))
    return replace(run, spikes={"fefm": np.array(list(spikes), SPIKE)}, history_ms=times)


def collect_drawn_texts(figure, monkeypatch):
    """Render `figure`, and return each visible text with its bounding box in pixels."""
    canvas, texts, original_draw = FigureCanvasAgg(figure), [], Text.draw

    def record_and_draw(text, renderer):
        if text.get_visible() and text.get_text().strip():
            texts.append((text, text.get_window_extent(renderer)))
        original_draw(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record_and_draw)
        canvas.draw()
    return texts


def get_arrows(ax):
    return {line.get_gid(): line for line in ax.lines if line.get_gid()}


def test_history_and_plots_cover_every_saccade_of_scan_path(memory, scene):
    run = Cortex(memory, suppression=False, fixations=3).search(scene.frame, target="tape")
    first, second = run.path
    for saccade in run.path:
        fefm = run.map_at("fefm", saccade.latency_ms)
        assert fefm[int(saccade.y / 12), int(saccade.x / 12)] == fefm.max() > 0.8
    assert not run.map_at("outside.visited", first.latency_ms).any()
    assert run.map_at("outside.visited", second.latency_ms)[int(first.y / 12), int(first.x / 12)]
    assert "no_return" in get_arrows(plots.circuit(run, ax=create_axes()))
    saccade_labels = plots.scene(run, first.latency_ms, ax=create_axes()).texts
    is_visible = {text.get_text(): text.get_visible() for text in saccade_labels}
    assert is_visible == {"1": True, "2": False, "": False}  # the last is the screen's note


def test_object_locations_lie_within_object_masks(run, lesioned_run, scene):
    for result in (run, lesioned_run):
        assert set(result.places) == {"box", "bottle", "tape"}
        assert all(scene.masks[name][round(y), round(x)] for name, (x, y) in result.places.items())


def test_circuit_marks_lesioned_projections(run, lesioned_run):
    intact_ax, lesioned_ax = (plots.circuit(item, ax=create_axes()) for item in (run, lesioned_run))
    unused_names = {"outside_gain", "outside_veto", "no_return"}
    readout_names = {"v1_to_recognition", "recognition_gate"}
    assert (
        set(" ".join(get_arrows(intact_ax)).split())
        == {item.name for item in run.wiring} - unused_names - readout_names
    )
    inhibitory = {item.name for item in run.wiring if item.is_inhibitory} - unused_names
    assert inhibitory == {"signal_3b", "signal_4_everywhere", "signal_4_spared", "target_fit"}
    for ax, lesioned_names in ((intact_ax, []), (lesioned_ax, ["signal_3b"])):
        assert [name for name, line in get_arrows(ax).items() if line.is_dashed()] == lesioned_names
        assert ("3b cut" in [text.get_text() for text in ax.texts]) == bool(lesioned_names)


def test_circuit_of_stored_run_shows_custom_projections(memory, small_scene, tmp_path):
    def extend(circuit):
        equations = "dr/dt = (-r + drive) / tau : 1\ndrive : 1"
        circuit.add_area("colliculus", circuit["fefm"].shape, equations, {"tau": 20 * ms})
        circuit.project("hva_e", "colliculus.drive", MAX_OVER_FEATURES, name="down")
        circuit.project("colliculus", "fefm.drive", weight=0.3, name="up")
        synapses = Synapses(
            circuit["fefv_s"][:5], circuit["colliculus"], name="own", clock=circuit.clock
        )
        synapses.active = circuit["signal_4_spared"].active = False
        circuit.network.add(synapses)
        circuit.expand("up")

    cortex = Cortex(memory, {"timing.duration": 20}, engine="brian", extend=extend)
    cortex.search(small_scene.frame, target="tape").save(tmp_path / "run.nc")
    ax = plots.circuit(Run.load(tmp_path / "run.nc"), ax=create_axes())
    boxes = {patch.get_gid(): patch.get_bbox() for patch in ax.patches if patch.get_gid()}
    endpoints = {"down": ("hva_e", "colliculus"), "up": ("colliculus", "fefm")}
    for name, areas in (endpoints | {"own": ("fefv_s", "colliculus")}).items():
        points = get_arrows(ax)[name].get_xydata()
        assert all(
            boxes[area].padded(0.2).contains(*point)
            for area, point in zip(areas, points[[0, -1]], strict=True)
        )
        assert not any(box.count_contains(points) for box in boxes.values())
    assert [name for name, line in get_arrows(ax).items() if line.is_dashed()] == ["own"]
    assert "signal_4_spared cut" in [text.get_text() for text in ax.texts]
    assert "colliculus" in [image.get_gid() for image in ax.images]


def test_circuit_map_is_darkest_at_peak_activity(run, scene):
    for time_ms, area, name in (
        (40, "hva_e", "box"),
        (None, "hva_e", "tape"),
        (99, "fefv_s", "bottle"),
    ):
        ax = plots.circuit(run, time_ms, ax=create_axes())
        canvas = FigureCanvasAgg(ax.figure)
        canvas.draw()
        (image,) = (image for image in ax.images if image.get_gid() == area)
        left, bottom, right, top = np.rint(image.get_window_extent().extents).astype(int)
        brightness = np.asarray(canvas.buffer_rgba())[::-1][bottom:top, left:right][::-1].sum(
            axis=2
        )
        darkest_position = (
            np.argwhere(brightness == brightness.min()).mean(axis=0) / brightness.shape * run.field
        )
        assert scene.masks[name][*darkest_position.astype(int)]


def test_area_uses_image_coordinates_and_area_colour(run):
    (image,) = plots.area(run, "fefv_s", 100, ax=create_axes()).images
    assert image.get_extent() == [-0.5, 479.5, 359.5, -0.5]
    np.testing.assert_array_equal(
        image.get_array(), run.history["fefv_s"][run.history_ms == 101][0]
    )
    colour = plots.AREA_COLOURS["fefv_s"].lower()
    np.testing.assert_allclose(
        image.cmap(0.5)[:3], list(bytes.fromhex(colour[1:])) / np.float64(255), atol=0.01
    )
    assert (
        to_hex(plots.time_courses(run, "fefv_s", ax=create_axes()).lines[0].get_color()) == colour
    )
    assert (
        to_hex(get_arrows(plots.circuit(run, ax=create_axes()))["signal_3b"].get_color()) == colour
    )
    assert not plots.area(run, "v1", -10, ax=create_axes()).images[0].get_array().any()


def test_downsampled_map_preserves_peak(run):
    rates = np.zeros((333, 500), np.float32)
    rates[101, 307] = 1
    (image,) = plots.area(replace(run, maps={"x": rates}), "x", ax=create_axes()).images
    displayed_rates = image.get_array()
    assert displayed_rates.size < rates.size / 10
    np.testing.assert_allclose(
        np.argwhere(displayed_rates == 1) / displayed_rates.shape, [(0.3, 0.61)], atol=0.01
    )


def test_time_courses_match_rates_at_locations(run, lesioned_run):
    for result, winner in ((run, "tape (found)"), (lesioned_run, "box (fixated)")):
        ax = plots.time_courses(result, ax=create_axes())
        labels = [text.get_text() for text in ax.get_legend().get_texts()]
        final_rates = {
            name: line.get_ydata()[-1] for name, line in zip(labels, ax.lines, strict=False)
        }
        assert final_rates.pop(winner) > 0.8
        assert len(final_rates) == 3
        assert max(final_rates.values()) < 0.1
    (line,) = plots.time_courses(run, "hva_s", {"here": (130, 95)}, ax=create_axes()).lines
    np.testing.assert_array_equal(line.get_ydata(), run.history["hva_s"][:, 6:9, 9:12].max((1, 2)))


@pytest.mark.parametrize(
    ("recognised", "rejection_cause", "expected_label"),
    [
        ("box", None, "box (fixated)"),
        (None, None, "no known object (fixated)"),
        ("tape", "low_confidence", "like tape (fixated)"),
    ],
)
def test_fixation_label_overrides_estimated_target_location(
    run, recognised, rejection_cause, expected_label
):
    saccade = replace(
        run.saccade, found=False, recognised=recognised, rejection_cause=rejection_cause
    )
    rejected = replace(run, saccade=saccade, places={"tape": (saccade.x + 5, saccade.y)})
    labels = plots.time_courses(rejected, ax=create_axes()).get_legend().get_texts()
    assert [label.get_text() for label in labels] == [expected_label, "elsewhere"]


def test_summary_explains_rejection_of_recognised_target(run):
    saccade = replace(run.saccade, found=False, confidence=0.31, rejection_cause="low_confidence")
    texts = plots.comparison({"": replace(run, saccade=saccade)}, ax=create_axes()).texts
    assert texts[1].get_text().splitlines()[1] == (
        "target judged absent (it resembles the target, but the confidence of 31% is below 50%)"
    )


def test_spike_plots_select_by_location_and_normalise_by_duration(run):
    locations = {"here": (126, 66)}  # row 5, column 10
    short_run = replace_spikes(run, (10, 0, 4, 9), (20, 0, 6, 11), (20, 0, 7, 10), end_ms=50)
    long_run = replace_spikes(run, (50, 0, 5, 10), (70, 0, 5, 10), (71, 1, 5, 10), end_ms=100)
    (ticks,) = plots.raster(short_run, places=locations, ax=create_axes()).collections
    np.testing.assert_allclose(np.mean(ticks.get_segments(), axis=1), [(10, 0), (20, 8)])
    (histogram,) = plots.psth(
        [short_run, long_run], places=locations, bin_ms=50, ax=create_axes()
    ).patches
    assert histogram.get_data().edges.tolist() == [-50, 0, 50, 100]
    np.testing.assert_allclose(histogram.get_data().values, [0, 3 / (9 * 0.1), 1 / (9 * 0.05)])


def test_latencies_count_trials_without_saccade():
    def make_saccades(*latencies_ms):
        return (
            Saccade(0, 0, latency_ms, found=False, recognised=None) for latency_ms in latencies_ms
        )

    ax = plots.latencies(
        {"a": make_saccades(100, 100, 190, np.nan), "b": make_saccades(np.nan)}, ax=create_axes()
    )
    percentages, edges, _ = ax.patches[0].get_data()
    assert percentages[np.digitize([100, 190], edges) - 1].tolist() == [50, 25]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "a: median 100 ms, n = 4, 1 with no saccade",
        "b: n = 1, 1 with no saccade",
    ]


def test_v1_tuning_curves_peak_at_preferred_values():
    tuning = measure_v1({"v1.orientations": 6, "disparity.limit": 5})
    assert tuning.orientation.preferred.tolist() == [0, 30, 60, 90, 120, 150]
    assert tuning.disparity.preferred.tolist() == list(range(-5, 6))
    for stimuli, preferred, rates in tuning:
        np.testing.assert_array_equal(stimuli[rates.argmax(axis=1)] % 180, preferred % 180)
    panels = plots.v1_tuning(tuning, ax=create_axes()).child_axes
    for panel in panels:
        for line, text in zip(panel.lines, panel.get_legend().get_texts(), strict=False):
            peak = line.get_xdata()[line.get_ydata().argmax()]
            assert peak % 180 == int(re.match(r"-?\d+", text.get_text())[0]) % 180


def test_views_show_thumbnails_below_object_names(memory):
    colours = [
        (255 * (index == 0), 255 * (index == 1), 255 * (index == 2), 255) for index in memory.owners
    ]
    coloured_memory = replace(
        memory, pictures=tuple(np.full((9, 9, 4), colour, np.uint8) for colour in colours)
    )
    ax = plots.views(coloured_memory, ax=create_axes())
    montage, width = ax.images[0].get_array(), ax.get_xlim()[1]
    for index, name in enumerate(memory.objects):
        assert ax.texts[index].get_text().startswith(f"{name}: {sum(memory.owners == index)} cell")
        x, y = (np.add(ax.texts[index].get_position(), 0.5) * montage.shape[1] / width).astype(int)
        assert montage[y, x].tolist() == (255 * np.eye(3)[index]).tolist()


def test_no_text_overlaps_or_is_clipped(run, lesioned_run, memory, cortex, scene, monkeypatch):
    large_memory = replace(
        memory,
        objects=tuple(f"a rather long name for object {index}" for index in range(45)),
        owners=np.arange(90) // 2,
        weights=memory.weights[np.arange(90) % 9],
        pictures=(),
    )
    spiking_run = replace_spikes(run, (10, 0, 21, 28), end_ms=230)
    trial = (
        Trial(600)
        .cue_target("tape", stop_ms=50)
        .cue_location((390, 85), start_ms=50, stop_ms=90)
        .hold_fixation(stop_ms=200)
        .show_scene(scene.frame, start_ms=100)
        .silence_area("fefv_s", start_ms=150)
    )
    (timed_run,) = cortex.run_trials(trial)
    for draw in (
        lambda: plots.comparison({"Timed": timed_run, "Search": run}),
        lambda: plots.time_courses(timed_run, "detection"),
        lambda: plots.comparison(
            {"With suppression (C1)": run, "Without suppression (C2)": lesioned_run}
        ),
        lambda: plots.circuit(lesioned_run, 80),
        lambda: plots.area(run, "v1_disparity"),
        lambda: plots.raster(spiking_run),
        lambda: plots.views(large_memory),
        lambda: plots.v1_tuning(measure_v1()),
    ):
        figure = draw().figure
        pyplot.close(figure)
        boxes = collect_drawn_texts(figure, monkeypatch)
        assert len(boxes) > 5
        for text, box in boxes:
            assert figure.bbox.padded(1).count_contains(box.corners()) == 4, text
        for (first, first_box), (second, second_box) in combinations(boxes, 2):
            assert first is second or not first_box.padded(-1).overlaps(second_box), (first, second)


def test_special_characters_are_not_parsed_as_math_or_html(memory, scene, monkeypatch):
    renamed_memory = replace(memory, objects=SPECIAL_NAMES)
    run = Cortex(renamed_memory).search(scene.frame, target=SPECIAL_NAMES[2])
    spiking_run = replace_spikes(run, (10, 0, 21, 28), end_ms=230)
    for draw, source in (
        (plots.views, renamed_memory),
        (plots.time_courses, run),
        (plots.raster, spiking_run),
        (plots.psth, spiking_run),
        (plots.latencies, {name: [run.saccade] for name in SPECIAL_NAMES}),
        (plots.comparison, {" ".join(SPECIAL_NAMES): run}),
    ):
        texts = [
            text
            for text, _ in collect_drawn_texts(draw(source, ax=create_axes()).figure, monkeypatch)
        ]
        for name in SPECIAL_NAMES:
            matching_texts = [text for text in texts if name in text.get_text()]
            assert matching_texts, (draw, name)
            assert not any(text.get_parse_math() for text in matching_texts)

    for source, names in (
        (renamed_memory, SPECIAL_NAMES),
        (replace(run, target='"><b>x</b>'), ['"><b>x</b>']),
    ):
        tags, text_nodes, parser = {}, [], HTMLParser()
        parser.handle_starttag, parser.handle_data = tags.__setitem__, text_nodes.append
        parser.feed(source._repr_html_())
        assert list(tags) == ["div", "p", "img"]
        assert all(name in "".join(text_nodes) for name in names)
        image = Image.open(BytesIO(b64decode(dict(tags["img"])["src"].partition(",")[2])))
        assert np.std(image.convert("L")) > 20
    assert not pyplot.get_fignums()


def test_blank_scene_without_saccade_is_animated(memory, tmp_path):
    run = Cortex(memory, {"timing.duration": 12}).search(np.zeros((400, 30)), target="tape")
    assert (run.path, run.places) == ((), {})
    plots.animate(run, tmp_path / "trial.gif")
    with Image.open(tmp_path / "trial.gif") as animation:
        assert animation.n_frames == 4  # at 1, 6, 11 and 12 ms


def test_last_animation_frame_matches_static_figure(run, tmp_path):
    plots.animate(run, tmp_path / "trial.gif")
    figure = run.plot(tmp_path / "figure.png")
    with Image.open(tmp_path / "trial.gif") as animation:
        assert animation.n_frames == (run.history_ms >= 0).sum()
        first_frame = np.array(animation.convert("L"), int)
        animation.seek(animation.n_frames - 1)
        last_frame = np.array(animation.convert("L"), int)
    figure.set_dpi(last_frame.shape[1] / figure.get_figwidth())
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    static_image = np.array(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("L"))
    assert (abs(last_frame - static_image) > 40).sum() < 200
    assert (abs(first_frame - static_image) > 40).sum() > 2000


def test_invalid_input_raises_descriptive_error(run, tmp_path):
    for draw, expected_message in (
        (lambda: plots.area(run, "fef_m"), "Did you mean 'fefm'"),
        (
            lambda: plots.circuit(run, np.nan, ax=create_axes()),
            "finite number of milliseconds, got nan",
        ),
        (lambda: plots.time_courses(run, "v1"), "Known: fefm"),
        (
            lambda: plots.time_courses(run, places={"far": (480, 10)}),
            "in the 480 x 360 px scene, got x=480",
        ),
        (lambda: plots.raster(run), "--spiking"),
        (lambda: plots.psth([]), "at least one run"),
        (lambda: plots.psth(run, bin_ms=0), "at least timing.dt=1, got 0"),
        (lambda: plots.latencies({"none": []}), "at least one saccade.*'none': 0"),
        (lambda: plots.comparison({}), "at least one run"),
        (lambda: plots.animate(run, tmp_path / "trial.mp4"), "end in .gif"),
        (lambda: measure_v1({"v1.orientation": 3}), "Did you mean 'v1.orientations'"),
    ):
        with pytest.raises(VisattnError, match=expected_message):
            draw()
