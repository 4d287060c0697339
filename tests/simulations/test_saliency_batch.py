"""The selection of input files for a batch of saliency maps."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from visattn import VisattnError, VisattnWarning
from visattn.simulations.saliency_batch import assign_map_paths, write_saliency_maps


def test_batch_skips_non_image_files_and_warns_about_unsupported_formats(tmp_path):
    image_path, output_directory = tmp_path / "IMG_1.JPG", tmp_path / "maps"
    Image.new("L", (3, 2)).save(image_path)
    for name in (".DS_Store", "Thumbs.db", "._IMG_1.JPG", "IMG_1.MOV"):
        (tmp_path / name).write_bytes(b"junk")
    assert assign_map_paths([tmp_path], output_directory, "") == {
        image_path: output_directory / "IMG_1.png"
    }
    (tmp_path / "IMG_2.DNG").touch()
    with pytest.warns(VisattnWarning, match=r"IMG_2\.DNG"):
        assert list(assign_map_paths([tmp_path], output_directory, "")) == [image_path]


@pytest.mark.parametrize("change", ["image", "same stem", "settings", "truncated", "foreign"])
def test_skip_existing_keeps_only_maps_of_same_image_and_settings(tmp_path, change):
    image_paths, directory = [tmp_path / "a.png", tmp_path / "b.png"], tmp_path / "maps"
    for path in image_paths:
        Image.new("L", (3, 2)).save(path)
    model, digest = SimpleNamespace(map=lambda _: np.eye(3)), "first"
    write_saliency_maps(model, assign_map_paths(image_paths, directory, digest), digest)
    assert assign_map_paths(image_paths, directory, digest, skip_existing=True) == {}

    map_path = directory / "a.png"
    match change:
        case "image" | "same stem":
            image_paths[0] = tmp_path / ("a.png" if change == "image" else "a.jpg")
            Image.new("L", (3, 2), 200).save(image_paths[0])
        case "settings":
            digest = "second"
        case "truncated":
            map_path.write_bytes(map_path.read_bytes()[:-20])
        case "foreign":
            shutil.copy(image_paths[0], map_path)
    with pytest.raises(VisattnError, match=r"a\.png is damaged, or has no record"):
        assign_map_paths(image_paths, directory, digest, skip_existing=True)
    remaining = assign_map_paths(image_paths, directory, digest, skip_existing=True, overwrite=True)
    assert list(remaining) == (image_paths if change == "settings" else image_paths[:1])
