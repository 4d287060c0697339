"""The commands of the cortical model."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from visattn.errors import VisattnError
from visattn.files import check_writable
from visattn.simulations.commands.options import (
    IgnoredObjects,
    NoiseSeed,
    Overwrite,
    ParameterAssignments,
    RightImage,
    Spiking,
    Suppression,
    fail_if_incomplete,
)
from visattn.simulations.commands.startup import preload_brian2

app = typer.Typer()

FrontEnd = Annotated[
    str | None,
    typer.Option(
        metavar="v1|deep|NAME",
        help="deep adds DINOv2's features to V1's, and NAME those of another timm model. "
        "A memory keeps its own.  [default: v1]",
    ),
]


@app.command("demo")
def run_demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Output directory.")] = Path("demo"),
    overwrite: Overwrite = False,
) -> None:
    """Learn three rendered objects, and search with and without suppression.

    The box is printed with a ring that resembles the roll of tape. The figure shows how suppression
    prevents a saccade to that distractor. Nothing is downloaded.
    """
    from visattn.simulations import demo

    for condition, run in demo.demo(out, overwrite=overwrite, progress=True).items():
        print(f"{condition}: {run.saccade}")
    print(f"The figure is {out / 'figure.png'}, and the animation {out / 'demo.gif'}.")


@app.command("learn")
def learn_objects(
    views: Annotated[Path, typer.Argument(metavar="VIEWS", help="One subdirectory per object.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The memory file to write.")],
    memory: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An existing memory file to extend.")
    ] = None,
    front_end: FrontEnd = None,
    assignments: ParameterAssignments = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn objects from sequences of views.

    Each subdirectory is named after its object, and contains frames in order of rotation. Show the
    object on a plain or transparent background, or let it fill the image.

    \b
      views/cup/000_left.png  views/cup/000_right.png  ...   stereo frames
      views/box/0.jpg  views/box/1.jpg  ...                  single images
      views/can.mov                                          a video

    \b
      visattn learn views --out memory.nc
      visattn learn more_views --memory memory.nc --out memory.nc
    """
    # Extending a memory in place keeps its objects, so it does not require --overwrite.
    is_in_place = memory is not None and os.path.realpath(memory) == os.path.realpath(out)
    check_writable(out, overwrite=overwrite or is_in_place)

    preload_brian2()
    from visattn.fingerprints import hash_file
    from visattn.locks import hold_lock
    from visattn.model.learning import training
    from visattn.model.parameters import parse_assignments

    overrides = parse_assignments(assignments or [])
    path = Path(os.path.realpath(out))  # a symbolic link stays one
    # Commands that write one file run one after another, so that each extends the other's result.
    with hold_lock(path.with_name(f".{path.name}.lock")) if path.exists() else nullcontext():
        original_digest = hash_file(path)
        learned_memory = training.learn(
            views, overrides, memory=memory, front_end=front_end, progress=True
        )
        if is_in_place and hash_file(path) != original_digest:
            raise VisattnError(f"{out} was changed during learning. Run the command again.")
        learned_memory.save(path, overwrite=overwrite or is_in_place)
    view_count, object_count = len(learned_memory.owners), len(learned_memory.objects)
    print(f"{out} holds {view_count} view cells of {object_count} objects.")


@app.command("search")
def search_scenes(
    *,
    left: Annotated[Path | None, typer.Argument(metavar="LEFT", help="Scene image.")] = None,
    right: RightImage = None,
    memory: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A memory file from 'visattn learn'.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="The object to find.")] = None,
    example: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="One image of the target.")
    ] = None,
    front_end: FrontEnd = None,
    ignore: IgnoredObjects = None,
    trials: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A CSV or .xlsx table: left, and target or example."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A directory for one scene; a CSV file for a table."),
    ] = None,
    suppression: Suppression = True,
    feedback: Annotated[
        str,
        typer.Option(metavar="SOURCE,...", help="suppression, none, licnn, or your own mine.py."),
    ] = "suppression",
    fixations: Annotated[
        int | None,
        typer.Option(metavar="N", help="Maximum number of fixations per search.  [default: 1]"),
    ] = None,
    engine: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="numba (CPU), cuda (GPU, for tables), or Brian2: brian, brian2cpp, brian2cuda.",
        ),
    ] = "numba",
    spiking: Spiking = False,
    record: Annotated[
        list[str] | None,
        typer.Option(metavar="AREA ...", help="Record in run.nc, such as hva_e or hva_e.spikes."),
    ] = None,
    seed: NoiseSeed = 0,
    assignments: ParameterAssignments = None,
    overwrite: Overwrite = False,
) -> None:
    """Search one scene for an object, or run a table of trials.

    The result is the saccade: its landing position in pixels of the left image, its latency,
    whether the target is judged present, and the object recognised there. For one scene, --out
    receives results.csv, run.nc and figure.png. A table that was interrupted, or in which rows
    failed, resumes with the same command.

    \b
      visattn search left.png right.png --memory memory.nc --target tape --out run
      visattn search --trials trials.csv --memory memory.nc --out results.csv
      visattn search scene.jpg --memory memory.nc --target tape --set fefm.suppression=0.5
      visattn search scene.jpg --memory memory.nc --target tape --fixations 3
      visattn search scene.jpg --example tape.png
    """
    if trials and (left or target or example or ignore or record):
        raise VisattnError(
            f"--trials {trials} cannot be combined with a scene, --target, --example, --ignore "
            "or --record."
        )
    if trials and not out:
        raise VisattnError(f"--trials {trials} requires --out, the CSV file for the results.")
    if record and not out:
        raise VisattnError("--record requires --out, the directory for run.nc.")
    if not trials and not (left and (target or example)):
        raise VisattnError("Specify a scene with --target or --example, or a table with --trials.")

    if ".py" not in feedback:  # a user's file may need all of Brian2's names
        preload_brian2()
    from visattn.model.cortex import Cortex
    from visattn.model.engines import get_engine_type
    from visattn.model.example import from_example
    from visattn.model.learning.training import resolve_front_end
    from visattn.model.memory import Memory
    from visattn.model.parameters import parse_assignments
    from visattn.simulations.report import check_report_writable, write_report
    from visattn.simulations.table import search_example_table, search_table

    overrides = parse_assignments(assignments or [])
    get_engine_type(engine)  # raises before any file is read if this machine cannot run it
    base_memory = None if memory is None else Memory.load(memory)
    front_end = resolve_front_end(front_end, base_memory)
    create_cortex = partial(
        Cortex,
        parameters=overrides,
        engine=engine,
        spiking=spiking,
        suppression=suppression,
        feedback=feedback,
        fixations=fixations,
    )
    if trials:
        run_table = (
            partial(search_table, create_cortex(base_memory))
            if base_memory
            else partial(search_example_table, create_cortex, front_end=front_end)
        )
        with fail_if_incomplete():
            saccades = run_table(trials, out, seed=seed, overwrite=overwrite, progress=True)
        found_count = sum(saccade.found for saccade in filter(None, saccades))
        print(f"{out}: the target is judged present in {found_count} of {len(saccades)} trials.")
    elif left:
        object_memory = (
            from_example(example, target, memory=base_memory, front_end=front_end)
            if example
            else base_memory
        )
        if object_memory is None:
            raise VisattnError("Specify --memory, or one image of the target with --example.")
        cortex = create_cortex(object_memory)
        target = cortex.memory.objects[-1] if example else str(target)
        if out:
            check_report_writable(out, overwrite=overwrite)
        run = cortex.search(
            left, right, target=target, ignore=ignore, record=record or (), seed=seed
        )
        if out:
            trial_inputs = {
                "left": left,
                "right": right,
                "target": target,
                "ignore": ";".join(ignore or ()),
            }
            trial_columns = {column: str(value or "") for column, value in trial_inputs.items()}
            write_report(run, trial_columns, out, overwrite=overwrite)
        if (object_scale := run.settings["size"]) != 1:
            print(f"grid chosen for objects at {object_scale:.2g} times their learned size")
        for saccade_number, saccade in enumerate(run.saccade.earlier, 1):
            print(f"saccade {saccade_number} {saccade.movement}: {saccade.decision}")
        print(run.saccade)


@app.command("parameters")
def list_parameters() -> None:
    """List every parameter that --set can change, with its default, unit and range."""
    from visattn.model.licnn.parameters import AttentionParameters, SaliencyParameters
    from visattn.model.parameters import LearningParameters, Parameters, ParameterSet

    parameter_sets: dict[str, type[ParameterSet]] = {
        "learn": LearningParameters,
        "search": Parameters,
        "attend": AttentionParameters,
        "saliency": SaliencyParameters,
    }
    for command, parameter_set in parameter_sets.items():
        print(f"For 'visattn {command}':")
        for name, default, allowed_values, description in parameter_set.described():
            print(f"  {name:<25}{default:<16}{allowed_values:<20}{description}")
