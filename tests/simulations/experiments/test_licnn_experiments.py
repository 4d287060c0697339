"""The experiments pointing-game and saliency, with a small pretrained network."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from licnn_images import render_object_scene
from PIL import Image
from tiny_networks import make_colour_backbone

from visattn import LICNN, Saliency, VisattnWarning, experiment
from visattn.simulations.experiments.licnn._attribution_methods import AttributionMethods
from visattn.simulations.experiments.licnn._pointing_rules import (
    estimate_accuracy,
    is_difficult,
    is_hit,
)
from visattn.stimuli.datasets.salient_objects import list_image_mask_pairs, read_mask
from visattn.stimuli.datasets.voc import AnnotatedImage, BoundingBox, read_voc
from visattn.stimuli.images import read_picture, write_map, write_png
from visattn.stimuli.rendered.demo_objects import OBJECTS

RESNET18 = "resnet18.a1_in1k"


@pytest.fixture(scope="module")
def voc_directory(tmp_path_factory):
    """A PASCAL VOC directory with one object per training image and two per test image."""
    root, names = tmp_path_factory.mktemp("voc"), list(OBJECTS)
    subsets = {
        "trainval": [[name] for name in names * 4],
        "test": [names[:2], names[1:], names[::2]],
    }
    for subdirectory in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (root / subdirectory).mkdir(parents=True)
    for subset, scene_objects in subsets.items():
        stems = [f"{subset}{index}" for index in range(len(scene_objects))]
        (root / f"ImageSets/Main/{subset}.txt").write_text("\r\n".join(stems), "utf-8-sig")
        for seed, (stem, object_names) in enumerate(zip(stems, scene_objects, strict=True)):
            scene, xml = render_object_scene(object_names, seed + 100 * (subset == "test")), ""
            pixels = np.rint(scene.frame.left.pixels * 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / f"JPEGImages/{stem}.jpg", quality=95)
            for name, mask in scene.masks.items():
                y, x = np.add(mask.nonzero(), 1)
                edges = {"xmin": x.min(), "ymin": y.min(), "xmax": x.max(), "ymax": y.max()}
                box = "".join(f"<{edge}>{value}</{edge}>" for edge, value in edges.items())
                xml += f"<object><name>{name}</name><bndbox>{box}</bndbox></object>"
            (root / f"Annotations/{stem}.xml").write_text(f"<annotation>{xml}</annotation>")
    return root


def test_pointing_rules_match_definitions():
    boxes = (
        BoundingBox("cat", 10, 10, 19, 19),
        BoundingBox("cat", 80, 80, 99, 99, True),
        BoundingBox("dog", 0, 0, 49, 49),
    )
    annotation = AnnotatedImage("a", None, boxes)
    points = [(33, 15), (34, 15), (30, 30), (90, 90)]
    assert [is_hit(annotation, "cat", *point) for point in points] == [True, False, False, True]
    assert is_difficult(annotation, "cat", (100, 100))
    assert not is_difficult(annotation, "dog", (100, 100))
    pairs = pd.DataFrame({"image": [1, 2, 3, 3], "class": ["cat", "cat", "cat", "dog"]})
    accuracy = estimate_accuracy(pairs, pd.Series([1, 0, 0, 1]))
    assert accuracy.value == pytest.approx(100 * (1 / 3 + 1) / 2)


def test_centre_baseline_has_known_accuracy_on_voc(shared_data):
    licnn = LICNN(make_colour_backbone())
    methods, rows = AttributionMethods(licnn.backbone, licnn.parameters), []
    for annotation in read_voc(shared_data / "voc2007", "test"):
        image = read_picture(annotation.path)
        points = methods.find_peaks("Centre", image, annotation.labels)
        for label, point in zip(annotation.labels, points, strict=True):
            difficult = is_difficult(annotation, label, image.shape)
            rows.append((annotation.name, label, is_hit(annotation, label, *point), difficult))
    pairs = pd.DataFrame(rows, columns=["image", "class", "hit", "difficult"])
    subsets = pairs, pairs[pairs.difficult]
    actual = [
        (len(subset), round(estimate_accuracy(subset, pairs.hit).value, 1)) for subset in subsets
    ]
    assert actual == [(424, 66.0), (156, 48.0)]


def inject_interrupt(monkeypatch, owner, name, call_count):
    """Raise KeyboardInterrupt once, after `call_count` calls of a method. Return the call log."""
    original_method, calls = getattr(owner, name), []

    def record_call(*args):
        calls.append(args)
        if len(calls) == call_count + 1:
            raise KeyboardInterrupt
        return original_method(*args)

    monkeypatch.setattr(owner, name, record_call)
    return calls


def test_pointing_game_resumes_and_scores_methods(
    pretrained_backbone, voc_directory, tmp_path, monkeypatch
):
    options = {"data": voc_directory, "backbone": RESNET18, "parameters": {"attention.magnify": 1}}
    calls = inject_interrupt(monkeypatch, LICNN, "maps", call_count=2)
    with pytest.raises(KeyboardInterrupt):
        experiment("pointing-game", tmp_path, **options)
    experiment("pointing-game", tmp_path, **options)
    assert len(calls) == 2 + 1 + 4  # two calls per image: gated and ungated

    summary = json.loads((tmp_path / "summary.json").read_text())
    scores = {name: result["all"]["value"] for name, result in summary["methods"].items()}
    assert scores["LICNN"] == scores["Grad-CAM"] == 100
    assert scores["c-MWP"] > 80 > scores["Centre"]
    with (tmp_path / "points.csv").open() as file:
        points = list(csv.DictReader(file))
    assert (len(points), list(points[0])) == (6, ["image", "class", "x", "y"])
    assert not (tmp_path / "progress").exists()


def test_pointing_game_reports_truncated_test_image(pretrained_backbone, voc_directory, tmp_path):
    data_directory = shutil.copytree(voc_directory, tmp_path / "voc")
    path = data_directory / "JPEGImages/test1.jpg"
    path.write_bytes(path.read_bytes()[:900])
    with pytest.warns(VisattnWarning, match=r"test1\.jpg"):
        findings = experiment(
            "pointing-game", data=data_directory, backbone=RESNET18, methods=["Centre"]
        )
    pairs = findings.tables["pairs"]
    assert pairs.image[pairs.error.notna() & pairs.hit.isna()].tolist() == ["test1"] * 2
    assert findings.summary["pairs"]["all"] == 4


def test_saliency_experiment_resumes_and_rescores_modified_files(
    pretrained_backbone, tmp_path, monkeypatch
):
    data_directory, output_directory = tmp_path / "data", tmp_path / "out"
    for subdirectory in ("images", "masks"):
        (data_directory / subdirectory).mkdir(parents=True)
    for seed, name in enumerate(OBJECTS):
        scene = render_object_scene([name], seed)
        write_png(scene.frame.left, data_directory / "images" / f"{name}.png")
        write_map(scene.masks[name], data_directory / "masks" / f"{name}.png")
    options = {"data": data_directory, "backbone": RESNET18, "methods": ["paper", "b2", "b3"]}
    options["parameters"] = {"seed.zoom": 0.7}
    calls = inject_interrupt(monkeypatch, Saliency, "compute_pipeline_maps", call_count=2)
    with pytest.raises(KeyboardInterrupt):
        experiment("saliency", output_directory, **options)
    modified_mask_path = sorted((data_directory / "masks").iterdir())[0]
    write_map(
        np.roll(read_picture(modified_mask_path).pixels[..., 0], 1, axis=0), modified_mask_path
    )
    truncated_path = sorted((data_directory / "masks").iterdir())[2]
    content = truncated_path.read_bytes()
    truncated_path.write_bytes(content[:80])
    with pytest.warns(VisattnWarning, match=truncated_path.name):
        findings = experiment("saliency", output_directory, **options)
    images = findings.tables["images"]
    assert images["MAE b2"].isna().tolist() == (images.error != "").tolist() == [False, False, True]
    assert findings.summary["images"] == 2
    truncated_path.write_bytes(content)
    findings = experiment("saliency", output_directory, **options)
    assert len(calls) == 2 + 1 + 2

    methods = findings.summary["methods"]
    model = Saliency(pretrained_backbone, options["parameters"], preset="b2")
    errors = [
        abs(model.map(image) - read_mask(mask)).mean()
        for image, mask in list_image_mask_pairs(data_directory)
    ]
    assert methods["b2"]["MAE"].value == pytest.approx(np.mean(errors), abs=1e-3)
    assert len(findings.tables["curves"]) == 256 * len(methods)
    summary = json.loads((output_directory / "summary.json").read_text())
    assert "mean precision" in summary["definitions"]["maxF"]
