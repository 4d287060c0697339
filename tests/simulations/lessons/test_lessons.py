"""Each lesson runs, and its statements agree with the model's behaviour."""

import ast
import runpy
import warnings
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import visattn
from visattn.errors import VisattnWarning
from visattn.model.engines.numba.compiler import compile_module
from visattn.model.front_end import v1_front_end
from visattn.model.network import EPOCH_CONSTANTS
from visattn.populations.v1 import get_preferred_disparity
from visattn.simulations.lessons import launch, materials, page
from visattn.simulations.subject import Attention, find_cell
from visattn.stimuli.displays import Grating, render_display
from visattn.stimuli.frames import convert_to_uint8

CONTROL_NAMES = (
    "competition",
    "lesions",
    "gain",
    "noise",
    "scene",
    "seed",
    "spiking",
    "suppression",
)
CONTROL_NAMES += ("object_scale", "target", "upload")


def run_lesson(name, **overrides):
    """Return a lesson's variables and HTML. Outside marimo, no cell waits for a prediction."""
    outputs, variables = runpy.run_path(str(launch.get_notebook_path(name)))["app"].run(
        overrides or None
    )
    html = "".join(output.text for output in outputs if output is not None)
    return SimpleNamespace(**variables, html=html)


def run_and_check_lesson(name, correct_option, equation):
    """Run a lesson, and assert that its page has all standard sections."""
    lesson = run_lesson(name)
    section_offsets = [
        lesson.html.index(heading) for heading in ("<h1", "Predict<", "equations<", "Exercises<")
    ]
    assert section_offsets == sorted(section_offsets)
    assert f"<strong>{correct_option}.</strong>" in lesson.html
    assert equation in lesson.html
    assert "data:image/png" in lesson.html
    assert lesson.html.count(">Answer</summary>") >= 3
    return lesson


def encode_png(pixels):
    buffer = BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture(scope="module")
def explore_lesson():
    return run_and_check_lesson(
        "explore", "They go to the box", "signal_3b: fefv_s → fefm.suppression"
    )


@pytest.fixture
def rerun_explore(explore_lesson):
    """A function that reruns `explore` with other control values.

    As in marimo, the scene is encoded again only if it changes.
    """

    def rerun(**values):
        controls = {name: getattr(explore_lesson, name).value for name in CONTROL_NAMES} | values
        overrides = {name: SimpleNamespace(value=value) for name, value in controls.items()}
        overrides |= {} if "scene" in values else {"cached_scene": explore_lesson.cached_scene}
        return run_lesson(
            "explore", **overrides, memory=explore_lesson.memory, scene_set=explore_lesson.scene_set
        )

    return rerun


def test_explore_controls_neither_recompile_nor_recompute_v1(
    explore_lesson, rerun_explore, monkeypatch
):
    compile_count = compile_module.cache_info().misses
    monkeypatch.delattr(v1_front_end, "compute_v1_features")
    monkeypatch.delattr(v1_front_end, "compute_disparity_rates")
    baseline = explore_lesson.run.saccade
    assert (baseline.recognised, baseline.found) == ("tape", True)

    no_gain = rerun_explore(gain=0).run.saccade
    assert no_gain.found
    assert no_gain.latency_ms > baseline.latency_ms + 100
    assert rerun_explore(competition=4).run.saccade.latency_ms > baseline.latency_ms
    assert rerun_explore(suppression=0).run.saccade.recognised == "box"
    assert rerun_explore(lesions=["signal_3b"]).run.saccade.recognised == "box"
    assert rerun_explore(noise=0.2, seed=1).run.saccade != baseline
    assert not rerun_explore(
        lesions=list(explore_lesson.lesions.options.values())
    ).run.saccade.found
    assert compile_module.cache_info().misses == compile_count


def test_explore_is_inactive_before_onset_and_saccades_without_target(
    explore_lesson, rerun_explore
):
    assert not explore_lesson.run.map_at("hva_e", -10).any()
    assert not explore_lesson.run.map_at("hva_s", -10).any()
    absent = rerun_explore(scene=explore_lesson.scene_set.scenes["No tape"]).run.saccade
    assert absent.path
    assert not absent.found


def test_explore_with_spiking_cells_compiles_once(rerun_explore):
    lesson = rerun_explore(spiking=True, noise=0.1)
    compile_count = compile_module.cache_info().misses
    rerun_explore(spiking=True, noise=0, lesions=["signal_4"])
    assert compile_module.cache_info().misses == compile_count
    assert lesson.run.saccade.found
    assert len(lesson.run.spikes["fefm"])
    assert "spike when v &gt; 1" in lesson.html


def test_time_slider_reruns_only_circuit_plot():
    cells = ast.parse(launch.get_notebook_path("explore").read_bytes()).body
    (cell_source,) = [
        ast.unparse(cell)
        for cell in cells
        if isinstance(cell, ast.FunctionDef)
        and "time_slider" in [argument.arg for argument in cell.args.args]
    ]
    assert "plots.circuit(" in cell_source
    assert "search" not in cell_source
    assert "return" not in cell_source


def test_target_is_found_in_every_target_present_scene(cortex):
    saccades = {
        name: cortex.search(scene(), target="tape").saccade
        for name, scene in materials.playground().scenes.items()
    }
    assert [name for name in saccades if not saccades[name].found] == ["No tape"]
    delay_ms = saccades["The same, with one eye"].latency_ms - saccades["A lookalike"].latency_ms
    assert delay_ms == pytest.approx(60, abs=10)  # stated in the lesson "disparity"


def test_disparity_lesson_matches_model():
    lesson = run_and_check_lesson("disparity", "The whole square, at its own disparity", "* figure")
    square_interior = np.s_[11:21, 15:25]
    rates = lesson.compute_binocular_rates(8)
    assert (get_preferred_disparity(rates)[square_interior] == 8).all()
    assert [curve.argmax() - 16 for curve in lesson.compute_mean_rates(rates)] == [8, 0]
    assert lesson.compute_mean_rates(rates)[0].max() == pytest.approx(1, abs=0.02)

    out_of_range_rates = lesson.compute_binocular_rates(22)
    assert len(np.unique(get_preferred_disparity(out_of_range_rates)[square_interior])) > 10
    assert lesson.compute_mean_rates(out_of_range_rates)[0].max() < 0.25

    inverted_rates = lesson.compute_binocular_rates(8, inverted=True)
    np.testing.assert_allclose(inverted_rates, -rates, atol=1e-3)
    assert sorted(np.argsort(lesson.compute_mean_rates(inverted_rates)[0])[-2:] - 16) == [5, 11]


def test_v1_channel_names_match_preferred_orientations(memory):
    cortex = visattn.Cortex(memory, materials.NO_RESCALING)
    names_by_angle = {0: "Vertical", 45: "Rising", 90: "Horizontal", 135: "Falling"}
    for angle, name in names_by_angle.items():
        rates = cortex.look(render_display([Grating((48, 48), angle)], (96, 96))).rates("v1")
        assert materials.V1_CHANNEL_NAMES[rates[:4, 16, 16].argmax()] == f"{name} edges"
    assert len(materials.V1_CHANNEL_NAMES) == cortex.memory.weights.shape[1]


def test_gain_lesson_matches_model():
    lesson = run_and_check_lesson("gain", "It falls", "summed + pool")
    preferred, non_preferred, both, attend_preferred, attend_other = lesson.measure_competition(
        lesson.subject, 3, 18
    ).values()
    assert non_preferred < 0.01 < attend_other < both < attend_preferred < preferred
    assert both < 0.7 * preferred

    preferred, _, both, attend_preferred, attend_other = lesson.measure_competition(
        lesson.create_subject(0), 3, 18
    ).values()
    assert min(both, attend_other) > 0.99 * preferred
    assert attend_preferred > 1.1 * preferred

    *_, both, attend_preferred, attend_other = lesson.measure_competition(
        lesson.subject, 3, 200
    ).values()
    assert attend_preferred == pytest.approx(attend_other, rel=0.03)
    assert both < attend_preferred < 1.1 * both

    attended = lesson.measure_contrast_response(lesson.subject, Attention(lesson.FIELD_CENTRE))
    gains = [attended[contrast] / rate for contrast, rate in lesson.unattended_responses.items()]
    assert min(gains[:3]) > 2
    assert gains[-1] < 1.1


def test_learning_lesson_matches_model():
    lesson = run_and_check_lesson("learning", "The bottle", "v1_to_hva_e: v1 → hva_e.drive")
    box, bottle, tape = range(3)

    def compute_match_scores(memory, encoded_scene):
        """Return the best cell's mean drive over the learned angles, by cell and shown object."""
        tiles = materials.sample_tile_centres(encoded_scene.drive)[
            ..., np.abs(lesson.TEST_ANGLES) <= 45
        ]
        return np.array([tiles[memory.owners == index].max(0).mean(-1) for index in range(3)])

    cell_counts, default_scores = (
        np.bincount(lesson.memory.owners),
        compute_match_scores(lesson.memory, lesson.encoded_scene),
    )
    assert cell_counts[box] > cell_counts[tape] > cell_counts[bottle] == 1
    assert default_scores[tape, box] > 4 * default_scores[tape, bottle]
    assert default_scores[box, tape] < 0.6 * default_scores[tape, tape]

    np.testing.assert_allclose(
        compute_match_scores(*lesson.learn_and_encode(0.9, 0.9, False)), default_scores, atol=0.06
    )
    blended = lesson.learn_and_encode(0.9, 0.9, True)
    assert len(blended[0].owners) < 7
    assert (
        compute_match_scores(*blended)[box, tape] > 0.9 * compute_match_scores(*blended)[tape, tape]
    )
    np.testing.assert_allclose(
        compute_match_scores(*lesson.learn_and_encode(0, 0.9, True)), default_scores, atol=0.06
    )

    low_vigilance = lesson.learn_and_encode(0.3, 0.7, False)
    assert len(low_vigilance[0].owners) == pytest.approx(cell_counts.sum() / 2, abs=1)
    assert 0 < (default_scores - compute_match_scores(*low_vigilance))[box, box] < 0.05


def test_suppression_lesson_matches_model():
    lesson = run_and_check_lesson(
        "suppression", "They go to the box, sooner", "match - target_match"
    )

    def simulate_saccade(*settings):
        return lesson.search_for_tape(*settings)[0].saccade

    assert lesson.baseline_run.saccade.recognised == lesson.run.saccade.recognised == "box"
    assert lesson.run.saccade.latency_ms < lesson.baseline_run.saccade.latency_ms
    assert simulate_saccade(6, 0.18).found
    assert simulate_saccade(6, 1, ["bottle"]).recognised == "box"
    default_run, _ = lesson.search_for_tape(6, 1)
    assert (
        default_run.maps["fefv_s"][find_cell((default_run.saccade.x, default_run.saccade.y))] < 1e-6
    )
    assert simulate_saccade(0, 1).found
    assert simulate_saccade(0, 1).latency_ms > default_run.saccade.latency_ms + 100


def test_spikes_lesson_matches_model():
    lesson = run_and_check_lesson("spikes", "They find the tape sooner", "1 / (unit_rate * tau_r)")
    rate_latency_ms = lesson.rate_run.saccade.latency_ms

    def measure_latencies(unit_rate, noise):
        runs, _ = lesson.run_spiking_trials(unit_rate, noise)
        return np.array([run.saccade.latency_ms for run in runs])

    default_latencies = np.array([saccade.latency_ms for saccade in lesson.saccades])
    assert all(saccade.found for saccade in lesson.saccades)
    assert default_latencies.max() < rate_latency_ms
    (noiseless,) = set(measure_latencies(100, 0))
    assert noiseless < rate_latency_ms - 20
    high_rate_latencies = measure_latencies(400, 0.1)
    assert abs(high_rate_latencies - rate_latency_ms).max() <= 5
    assert high_rate_latencies.std() < default_latencies.std()
    assert measure_latencies(25, 0.1).std() > 5 * default_latencies.std()
    assert visattn.Parameters().spiking.tau == 30  # assumed by the last exercise


def test_licnn_lesson_matches_model(pretrained_backbone, scene):
    lesson = run_and_check_lesson(
        "licnn", "In the first layer", "gate = x &gt; average + differential"
    )
    first_layer, *_, last_layer = lesson.attention.layers.values()
    assert first_layer.gate.mean() < 0.5
    assert last_layer.gate.all()
    np.testing.assert_allclose(last_layer.max_c, 1, rtol=1e-4)

    def measure_open_fraction(average, differential):
        return (
            lesson.compute_attention("pop bottle", average, differential)
            .layers["relu1_1"]
            .gate.mean()
        )

    assert measure_open_fraction(0, 0.9) > 0.5 > measure_open_fraction(0.1, 0)
    assert scene.get_selected_object(*lesson.attention.peak, max_distance_px=0) == "bottle"
    assert (
        scene.get_selected_object(
            *lesson.compute_attention("pop bottle", 0, 0).peak, max_distance_px=0
        )
        == "bottle"
    )
    zebra = lesson.compute_attention("zebra", 0.1, 0.9)
    assert zebra.peak is not None
    assert zebra.rank > 500


def test_displayed_equations_reflect_edits_and_lesions(memory):
    edited = {"fefv_e": "dr/dt = (-r + 2 * drive) / tau : 1\ndrive : 1"}
    cortex = visattn.Cortex(memory, {"fefv.tau": 17}, equations=edited, cut="signal_2a")
    html = page.equations(cortex.look(materials.BLANK_IMAGE).circuit, "fefv_e").text
    for expected in ("(-r + 2 * drive)", "tau = 17. ms", "hva_e → fefv_e.drive, times 0"):
        assert expected in html


@pytest.mark.parametrize("name", EPOCH_CONSTANTS)
def test_constants_set_by_trial_are_described_without_value(memory, name):
    unit = " / second" if "onset" in name else ""
    edited = {"fefv_e": f"dr/dt = (-r + drive + 0 * {name}{unit}) / tau : 1\ndrive : 1"}
    circuit = visattn.Cortex(memory, equations=edited).look(materials.BLANK_IMAGE).circuit
    html = page.equations(circuit, "fefv_e").text
    assert f"# {name}: " in html
    assert f"{name} = " not in html


def test_model_warning_is_escaped():
    with page.explaining() as notes:
        warnings.warn("<b>x</b> is larger", VisattnWarning, stacklevel=1)
    assert ["&lt;b&gt;x&lt;/b&gt; is larger" in note.text for note in notes] == [True]


def test_custom_memory_provides_scenes_and_searches_uploads(memory, scene, tmp_path, monkeypatch):
    replace(memory, zoom=0.5).save(tmp_path / "large.nc")
    monkeypatch.setenv(launch.MEMORY_ENVIRONMENT_VARIABLE, str(tmp_path / "large.nc"))
    scene_set = materials.playground()
    cortex = visattn.Cortex(scene_set.memory)
    assert cortex.search(scene_set.scenes["box, bottle, tape"](), target="bottle").saccade.found

    left, right = (
        encode_png(convert_to_uint8(image.pixels)) for image in scene.frame.rescale(3).images
    )
    frame = materials.uploaded([("Right.PNG", right), ("../left.png", left)])
    assert frame.left.shape == (866, 1155)  # one megapixel
    for image, original in zip(frame.rescale(480 / 1155).images, scene.frame.images, strict=True):
        assert abs(image.pixels - original.pixels).mean() < 0.005
    assert cortex.search(frame, target="box").saccade.found


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.png": b"words"}, "^Cannot read notes.png: it is not a PNG"),
        (
            {"short.png": encode_png(np.eye(90, dtype=bool))[:-40]},
            "^Cannot read short.png: it is truncated",
        ),
        (
            {"a": encode_png(np.eye(9, dtype=bool)), "b": encode_png(np.eye(8, dtype=bool))},
            "a is 9 x 9 px and b",
        ),
        (dict.fromkeys("abc", b""), "got 3 files"),
    ],
)
def test_invalid_upload_error_names_file(files, message):
    with pytest.raises(visattn.VisattnError, match=message):
        materials.uploaded(files.items())
