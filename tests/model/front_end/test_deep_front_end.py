"""The deep front end, with DINOv2 and with a convolutional network."""

import os

import numpy as np
import pytest

from visattn import Cortex, Memory, Trial, VisattnError, from_example, learn, sweep
from visattn.stimuli.images import write_png


@pytest.fixture(scope="module")
def deep_memory(sequences):
    """Offline, tests that need it are skipped, except in CI."""
    try:
        return learn({name: frames[4::5] for name, frames in sequences.items()}, front_end="deep")
    except VisattnError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the weights cannot be downloaded")


@pytest.fixture(scope="module")
def sight(deep_memory, small_scene):
    return Cortex(deep_memory).look(small_scene.frame)


@pytest.mark.parametrize("options", [{}, {"spiking": True}, {"engine": "brian"}])
def test_present_targets_are_found_and_absent_ones_are_not(
    deep_memory, sight, small_scene, options
):
    trial = Trial().show_scene(sight)
    trials = [trial.cue_target(name, stop_ms=100) for name in ("tape", "bottle")]
    present, absent = (run.saccade for run in Cortex(deep_memory, **options).run_trials(trials))
    assert present.found and small_scene.get_selected_object(present.x, present.y) == "tape"
    assert not absent.found


def test_deep_features_raise_the_evidence_for_an_unlearned_side(sequences, deep_memory, scene):
    example = sequences["tape"][9].left  # 54 degrees from the tape in the scene
    rows, columns = np.nonzero(scene.masks["tape"])
    v1, deep = (
        Cortex(from_example(example, front_end=name)).look(scene.frame).drive[0]
        for name in ("v1", "deep")
    )
    assert deep[rows // 12, columns // 12].max() > v1[rows // 12, columns // 12].max()


def test_memory_keeps_its_front_end(deep_memory, sequences, tmp_path):
    deep_memory.only(["box", "tape"]).save(tmp_path / "memory.nc")
    extended = learn({"bottle": sequences["bottle"][4::5]}, memory=tmp_path / "memory.nc")
    assert extended.front_end == "deep"
    for name in deep_memory.objects:
        expected, actual = (each.only([name]).patches for each in (deep_memory, extended))
        np.testing.assert_allclose(actual.features, expected.features, atol=1e-4)
        np.testing.assert_array_equal(actual.hues, expected.hues)
    with pytest.raises(VisattnError, match="front_end='v1' differs from the memory's, 'deep'"):
        from_example(sequences["box"][0].left, memory=extended, front_end="v1")


def test_dense_matching_rejects_deep_features(deep_memory, small_scene):
    with pytest.raises(VisattnError, match="needs the front end 'v1', but the memory has 'deep'"):
        Cortex(deep_memory, {"scene.matching": "dense"}).look(small_scene.frame)


def test_sweep_uses_the_memorys_front_end(deep_memory, sight, small_scene, tmp_path):
    deep_memory.save(tmp_path / "memory.nc")
    write_png(small_scene.frame.left, tmp_path / "scene.png")
    (tmp_path / "trials.csv").write_text("left,target\nscene.png,tape\n")
    files = {"memory": tmp_path / "memory.nc", "trials": tmp_path / "trials.csv"}
    result = sweep(files, tmp_path / "results", workers=1)
    expected = Cortex(deep_memory).search(tmp_path / "scene.png", target="tape").saccade
    assert result.data.latency_ms.item() == expected.latency_ms


def test_commands_accept_a_timm_model(pretrained_backbone, demo_cwd, run_command):
    name = "resnet18.a1_in1k"
    output = run_command(f"search left.png --example views/bottle/009_left.png --front-end {name}")
    assert "target found" in output
    run_command(f"learn views --out deep.nc --front-end {name} --set learning.max_cells=2")
    assert Memory.load("deep.nc").patches.features.shape[1] == 256  # the third stage's channels
    assert "differs" in run_command(
        "search left.png --memory deep.nc --target box --front-end v1", fails=True
    )
    assert "front_end" in run_command("learn views --out other.nc --front-end depe", fails=True)
