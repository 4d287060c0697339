"""Measure the results in docs/accuracy.md: COIL-100 objects on Middlebury stereo photographs.

Usage: python benchmarks/accuracy.py DATA, where DATA contains coil100/ and middlebury/.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from PIL import Image
from scipy import ndimage
from synthetic_objects import write_trial_table

from visattn import Cortex, Memory, Parameters, learn
from visattn.analysis.statistics import Proportion, compute_mcnemar_p
from visattn.model.example import from_example
from visattn.model.front_end.v1_front_end import compute_disparity_rates
from visattn.populations.v1 import DISPARITY_STRIDE_PX, get_preferred_disparity
from visattn.simulations.protocol import (
    KNOWN_SIZE,
    Model,
    find_feedforward_peak,
    paper_conditions,
    run_trials,
    score_search,
)
from visattn.stimuli.datasets import load_coil, load_photographs
from visattn.stimuli.datasets.coil import CoilObjectSet
from visattn.stimuli.frames import Frame
from visattn.stimuli.images import read_frame
from visattn.stimuli.scenes import MAX_OBJECTS_PER_SCENE, Scene, compose_scene
from visattn.stimuli.views import write_views

ABSENT_TRIALS_PER_SCENE = 3
OVERLAP_SCENE_COUNT = 30
EXAMPLE_ROTATIONS_DEG = (15, 45)  # rotation between an example and the view in the scene
MIN_LUMINANCE_SD = 0.02  # a cell is textured if the SD of its luminance exceeds this


def evaluate_models(
    label: str, models: Mapping[str, Model], scenes: Iterator[Scene], absent_count: int = 0
) -> pd.DataFrame:
    """Search for every object of each scene, print each model's rates, and return the trials."""
    table = run_trials(models, scenes, absent=absent_count)
    print_rates(label, table)
    return table


def print_rates(label: str, table: pd.DataFrame) -> None:
    """Print each model's rates. `paired p` compares a model with the first one in `table`."""
    reference_correct = table.correct[table.present & (table.model == table.model.iloc[0])]
    for model, rows in table.groupby("model", sort=False):
        present, absent = rows[rows.present], rows[~rows.present]
        print(
            f"{label}, {model}: {np.count_nonzero(~present.correct)} errors in {len(present)} "
            f"trials, paired p = {compute_mcnemar_p(present.correct, reference_correct):.2g}"
        )
        rates = {
            "found": present.correct,
            "found and judged present": present.correct & present.found,
            "recognised": present.chosen == present.recognised,
            "localised": present.localised,
            "absent and judged so": ~absent.found,
        }
        for name, outcomes in rates.items():
            if len(outcomes):
                print(f"  {name}: {Proportion.from_outcomes(outcomes)}")
        print(f"  median latency: {present.latency_ms.median():g} ms", flush=True)


def compute_median_overlap(cortex: Cortex, scenes: Iterator[Scene]) -> float:
    """Compute the median IoU of segmentation and ground truth for each scene's first object."""
    overlaps = []
    for scene in scenes:
        name, mask = next(iter(scene.masks.items()))
        if (segmentation := cortex.search(scene.frame, target=name).segmentation).any():
            overlaps.append((segmentation & mask).sum() / (segmentation | mask).sum())
    return float(np.median(overlaps))


def compare_cell_types(label: str, memory: Memory, scenes: Iterator[Scene]) -> None:
    models = {
        "rate": Cortex(memory, KNOWN_SIZE),
        "noisy rate": Cortex(memory, KNOWN_SIZE | {"rate.noise": 0.1}),
        "spiking": Cortex(memory, KNOWN_SIZE, spiking=True),
    }
    evaluate_models(label, models, scenes)


def compare_cues(
    label: str,
    coil: CoilObjectSet,
    memory: Memory,
    backgrounds: list[Frame],
    scene_count: int,
    seed: int,
) -> None:
    """Compare cueing a target by name with cueing it by one image from another angle."""
    rng, rows = np.random.default_rng(seed), []
    convert_scene = Scene.to_8_bit_levels if memory.colour else Scene.to_8_bit_grey
    full_cortex = Cortex(memory, KNOWN_SIZE)
    for index in range(scene_count):
        target, angle = coil.objects[index % len(coil.objects)], rng.choice(coil.test_angles)
        distractors = rng.permutation([name for name in coil.objects if name != target])
        views = coil.sample_test_views(distractors[: MAX_OBJECTS_PER_SCENE - 1].tolist(), rng)
        views[target] = coil.get_stereo_view(target, angle)
        scene = convert_scene(
            compose_scene(views, backgrounds[rng.integers(len(backgrounds))], rng)
        )
        models = {"all learned views": full_cortex}
        for rotation in EXAMPLE_ROTATIONS_DEG:
            example = coil.get_view(target, angle - rotation)
            example = example if memory.colour else example.to_grey()
            for name, base_memory in (("alone", None), ("with the other objects", memory)):
                example_memory = from_example(example, target, memory=base_memory)
                models[f"an example from {rotation} degrees, {name}"] = Cortex(
                    example_memory, KNOWN_SIZE
                )
        for name, cortex in models.items():
            saccade = cortex.saccade(cortex.look(scene.frame), target=target)
            rows.append({"model": name} | score_search(scene, target, saccade))
    print_rates(label, pd.DataFrame(rows))


def compute_tsukuba_accuracy(directory: Path) -> Proportion:
    """Compute the proportion of textured cells whose disparity error is at most 2 px."""
    frame = read_frame(directory / "imL.png", directory / "imR.png").to_grey()
    centres = np.s_[
        DISPARITY_STRIDE_PX // 2 :: DISPARITY_STRIDE_PX,
        DISPARITY_STRIDE_PX // 2 :: DISPARITY_STRIDE_PX,
    ]
    with Image.open(directory / "groundtruth.png") as image:
        ground_truth = np.asarray(image.convert("L"))[centres] / 16
    luminance = frame.left.pixels[..., 0]
    luminance_sd = ndimage.generic_filter(luminance, np.std, DISPARITY_STRIDE_PX)[centres]
    disparity = get_preferred_disparity(compute_disparity_rates(frame, Parameters().disparity))
    error_px = abs(disparity - ground_truth)
    return Proportion.from_outcomes(
        error_px[(ground_truth > 0) & (luminance_sd > MIN_LUMINANCE_SD)] <= 2
    )


def main(
    data: Path,
    scenes: int = 240,
    seed: int = 1,
    export: Annotated[
        Path | None,
        typer.Option(help="Only write views/, the scenes and trials.csv to a new directory."),
    ] = None,
    cells: Annotated[
        bool, typer.Option("--cells", help="Only compare rate, noisy and spiking cells.")
    ] = False,
    examples: Annotated[
        bool, typer.Option("--examples", help="Only measure cueing by one example image.")
    ] = False,
    controls: Annotated[
        bool,
        typer.Option("--controls", help="Also vary the eyes, the depth and the frames' order."),
    ] = False,
) -> None:
    coil, backgrounds = load_coil(data), load_photographs(data)
    if not backgrounds:
        raise typer.BadParameter(f"data={data} has no subdirectory middlebury/.")

    def generate_test_scenes(disparities: tuple[int, int] = (-2, 2)) -> Iterator[Scene]:
        return islice(coil.scenes(backgrounds, seed, disparities), scenes)

    if export:
        export.mkdir(parents=True)
        write_views(coil.sequences(), export / "views")
        return write_trial_table(generate_test_scenes(), export)
    if cells:
        ten_objects = coil.objects[:: len(coil.objects) // 10]
        ten_object_scenes = map(
            Scene.to_8_bit_levels,
            islice(coil.scenes(backgrounds, seed, object_names=ten_objects), 40),
        )
        compare_cell_types(
            "10 objects, colour", learn(coil.sequences(ten_objects)), ten_object_scenes
        )
    for label, convert_scene in (("Colour", Scene.to_8_bit_levels), ("Grey", Scene.to_8_bit_grey)):
        memory = learn(coil.sequences(grey=label == "Grey"))
        label += f", {len(memory.owners)} cells"
        if cells:
            compare_cell_types(label, memory, map(convert_scene, generate_test_scenes()))
        elif examples:
            compare_cues(label, coil, memory, backgrounds, scenes, seed)
        else:
            evaluate_models(
                label,
                paper_conditions(memory),
                map(convert_scene, generate_test_scenes()),
                ABSENT_TRIALS_PER_SCENE,
            )
            overlap_scenes = islice(generate_test_scenes(), OVERLAP_SCENE_COUNT)
            overlap = compute_median_overlap(Cortex(memory), map(convert_scene, overlap_scenes))
            print(f"{label}, overlap: {overlap:.2f}")
    if not controls:
        return None

    def generate_grey_scenes(*disparities: tuple[int, int]) -> Iterator[Scene]:
        return map(Scene.to_8_bit_grey, generate_test_scenes(*disparities))

    models = paper_conditions(memory, KNOWN_SIZE)
    reference_table = evaluate_models("Grey, dense matching", models, generate_grey_scenes())
    reference_correct = reference_table.correct[reference_table.model == "C1"]
    evaluate_models(
        "Grey, one eye",
        models,
        (Scene(Frame(scene.frame.left), scene.masks) for scene in generate_grey_scenes()),
    )
    for disparities in ((8, 12), (23, 27)):
        evaluate_models(
            f"Grey, disparities {disparities}", models, generate_grey_scenes(disparities)
        )
    for overrides in (
        {"learning.shuffle": "across"},
        {"learning.shuffle": "within"},
        {"learning.trace": 0},
    ):
        control_memory = learn(coil.sequences(grey=True), overrides)
        label = f"Grey, {overrides}, {len(control_memory.owners)} cells"
        table = evaluate_models(
            label,
            {"C1": Cortex(control_memory, KNOWN_SIZE), "no dynamics": find_feedforward_peak},
            generate_grey_scenes(),
        )
        p_value = compute_mcnemar_p(table.correct[table.model == "C1"], reference_correct)
        print(f"{label}, against the frames in order: p = {p_value:.2g}")
    print(f"Tsukuba: {compute_tsukuba_accuracy(data / 'middlebury' / 'tsukuba')}")


if __name__ == "__main__":
    typer.run(main)
