import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from visattn import Cortex, Memory, VisattnError, learn
from visattn.model.learning import training
from visattn.model.learning.patches import (
    extract_centred_patches,
    isolate_object,
    normalise_fields,
    pad_or_crop,
)
from visattn.model.learning.trace_rule import train_view_cells
from visattn.model.parameters import Learning
from visattn.stimuli.frames import Picture
from visattn.stimuli.images import read_picture
from visattn.stimuli.rendered.demo_objects import OBJECTS, render_view


def test_training_reaches_fixed_point_of_online_trace_rule():
    inputs = np.eye(3, dtype=np.float32)[[0, 0, 1, 1, 1, 2]]
    input_weights = train_view_cells(inputs, [5, 1], Learning(trace=0.4))
    weights = np.eye(3)
    for _ in range(4000):
        for sequence in (inputs[:5], inputs[5:]):
            trace = np.zeros(3)
            for pattern in sequence:
                trace = 0.4 * trace + np.eye(3)[(weights @ pattern).argmax()]
                weights += 0.002 * trace[:, None] * (pattern - weights)
    np.testing.assert_allclose(input_weights @ inputs, weights, atol=0.01)
    assert weights[0, 1] > 0.2  # the following input is learned too
    assert weights[1, 2] == 0  # but not across a blank screen


def test_novel_views_recruit_up_to_max_cells():
    inputs = np.eye(8, dtype=np.float32)
    assert train_view_cells(inputs[[0] * 8], [8], Learning()).shape[0] == 1
    assert train_view_cells(inputs, [8], Learning(trace=0)).shape[0] == 8
    assert train_view_cells(inputs, [8], Learning(max_cells=3)).shape[0] == 3


def test_weights_are_independent_of_object_names(sequences, memory):
    renamed = learn({name[::-1]: frames for name, frames in sequences.items()})
    np.testing.assert_array_equal(renamed.weights, memory.weights)


def test_ordered_frames_give_more_selective_cells_than_shuffled_ones(sequences):
    def compute_selectivity(memory):
        cortex, margins = Cortex(memory), []
        for index, name in enumerate(OBJECTS):
            for angle in (-33, 2, 27):
                match_scores = cortex.look(render_view(name, angle).left).drive.max(axis=(1, 2))
                is_own_view = memory.owners == index
                margins.append(match_scores[is_own_view].max() - match_scores[~is_own_view].max())
        return np.mean(margins)

    ordered, shuffled = (
        learn(sequences, {"learning.shuffle": shuffle, "learning.max_cells": 4})
        for shuffle in ("no", "across")
    )
    assert compute_selectivity(ordered) > compute_selectivity(shuffled) + 0.02


def test_memory_stores_best_matching_thumbnail_per_view(tmp_path):
    large_views = {
        name: [render_view(name, angle, scale=2) for angle in (0, 40, 80)] for name in OBJECTS
    }
    first = learn({"box": large_views.pop("box")}, {"learning.trace": 0})
    learn(large_views, memory=first).save(tmp_path / "memory.nc")
    memory = Memory.load(tmp_path / "memory.nc")
    assert len(memory.pictures) == len(memory.owners) > 6
    for view, thumbnail in enumerate(memory.pictures):
        assert (thumbnail.dtype, thumbnail.shape[2]) == (np.uint8, 4)
        assert 70 < max(thumbnail.shape) < 120
        image = isolate_object(read_picture(thumbnail))
        (patch,) = extract_centred_patches([image], memory.parameters.v1)
        patch_fields = (
            pad_or_crop(part, memory.masks.shape[-1])[None] for part in (patch.rates, patch.mask)
        )
        assert (
            normalise_fields(memory.weights, memory.masks) @ normalise_fields(*patch_fields).T
        ).argmax() == view

    tape = memory.only(["tape"])
    assert (tape.objects, set(tape.owners)) == (("tape",), {0})
    assert tape.pictures[-1] is memory.pictures[-1]
    assert len(tape.pictures) == len(tape.weights) == (memory.owners == 2).sum()


def test_saved_memory_round_trips_and_accepts_new_object(sequences, scene, tmp_path):
    first = learn({name: sequences[name] for name in ("bottle", "tape")}, {"v1.orientations": 6})
    first.save(tmp_path / "memory.nc")
    merged = learn({"Kästchen": sequences["box"]}, memory=tmp_path / "memory.nc")
    assert merged.objects == ("bottle", "tape", "Kästchen")
    assert merged.parameters == first.parameters

    before, after = (Cortex(each, {"scene.matching": "dense"}) for each in (first, merged))
    drives = [cortex.look(scene.frame).drive[: len(first.owners)] for cortex in (before, after)]
    np.testing.assert_allclose(*drives, atol=0.01)
    saccade = Cortex(merged).search(scene.frame, target="Ka\u0308stchen").saccade
    assert scene.get_selected_object(saccade.x, saccade.y) == "box"


def test_identical_objects_both_get_cells(sequences):
    duplicates = learn({"a": sequences["box"][:3], "b": sequences["box"][:3]})
    assert set(duplicates.owners) == {0, 1}


def test_learn_rejects_invalid_input(sequences, memory, monkeypatch):
    tiny_views = [Picture(np.ones((5, 5, 1), "f4"), np.ones((5, 5), "f4"))]
    for views, options, message in [
        ({}, {}, "at least one object"),
        ({"box": []}, {}, "'box' has no frames"),
        ({"box": sequences["box"]}, {"memory": memory}, "already contains box"),
        (
            {"new": tiny_views},
            {"memory": memory},
            "Frame 1 of new: The object is 5 px across",
        ),
        (
            {"new": tiny_views},
            {"memory": memory, "parameters": {"v1.colour": 0}},
            r"cannot change.*v1\.colour=0",
        ),
        ({"new": tiny_views}, {"memory": memory, "front_end": "deep"}, "differs from the memory's"),
        (sequences, {"parameters": {"fefm.tau": 5}}, "parameter of searching"),
    ]:
        with pytest.raises(VisattnError, match=message):
            learn(views, **options)
    monkeypatch.setattr(training, "MAX_FRAME_COUNT", 50)
    with pytest.raises(VisattnError, match="57 frames"):
        learn(sequences)


@pytest.fixture(scope="module")
def memory_path(memory, tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "memory.nc"
    memory.save(path)
    return path


@given(st.floats(0, 0.999))
def test_load_rejects_truncated_file(memory_path, fraction):
    content = memory_path.read_bytes()
    damaged = memory_path.with_name("truncated.nc")
    damaged.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(VisattnError, match="damaged"):
        Memory.load(damaged)


def test_load_detects_corrupted_byte(memory_path, memory, tmp_path):
    content = memory_path.read_bytes()
    for marker in (memory.weights[0, 0, 8].tobytes(), b'"zoom": 1'):
        damaged = bytearray(content)
        damaged[content.index(marker) + 8] ^= 2
        (tmp_path / "damaged.nc").write_bytes(damaged)
        with pytest.raises(VisattnError, match="damaged"):
            Memory.load(tmp_path / "damaged.nc")


def test_load_rejects_newer_format_version(memory, tmp_path):
    memory.save(tmp_path / "later.nc")
    with h5py.File(tmp_path / "later.nc", "r+") as file:
        assert file.attrs["format_version"] == 2
        file.attrs["format_version"] = 3
    with pytest.raises(VisattnError, match="Upgrade"):
        Memory.load(tmp_path / "later.nc")


def test_save_rejects_existing_path(memory, memory_path):
    with pytest.raises(VisattnError, match="exists already"):
        memory.save(memory_path)


def test_object_limit_is_checked_before_reading_images():
    with pytest.raises(VisattnError, match="1001 objects exceed the limit of 1000"):
        learn({str(index): ["missing.png"] for index in range(1001)})


def test_thumbnails_that_are_read_again_equal_retained_ones(monkeypatch):
    views = {"box": [render_view("box", angle) for angle in (0, 40, 80)]}
    expected = learn(views).pictures
    monkeypatch.setattr(training, "_MAX_THUMBNAIL_BYTES", 0)
    np.testing.assert_equal(learn(views).pictures, expected)


def test_patches_of_mixed_sizes_equal_those_computed_alone(memory):
    images = [isolate_object(render_view(name, 0).left, 0.8) for name in ("box", "bottle", "box")]
    images[1:1] = [images[0].to_grey(), images[0].rescale(0.5)]
    patches = extract_centred_patches(images, memory.parameters.v1)
    for image, patch in zip(images, patches, strict=True):
        (expected,) = extract_centred_patches([image], memory.parameters.v1)
        np.testing.assert_allclose(patch.rates, expected.rates, atol=1e-5)
        np.testing.assert_array_equal(patch.mask, expected.mask)
