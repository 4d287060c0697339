"""The commands attend, saliency, fit-head and classes."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from visattn.errors import VisattnError
from visattn.files import check_writable, write_atomically
from visattn.simulations.commands.options import (
    BackboneName,
    Device,
    Overwrite,
    ParameterAssignments,
    Weights,
)

app = typer.Typer()

HeadFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your own classes, from 'visattn fit-head'.")
]


@app.command("attend")
def write_attention_map(
    *,
    image: Annotated[Path, typer.Argument(metavar="IMAGE")],
    label: Annotated[str, typer.Option("--class", metavar="NAME", help="A name or an index.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The map, as a grey PNG.")],
    kind: Annotated[
        str, typer.Option(metavar="gradient|response", help="Which map goes to --out.")
    ] = "gradient",
    overlay: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw both maps over the image.")
    ] = None,
    figure: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw the paper's Figure 4.")
    ] = None,
    layer: Annotated[
        str | None, typer.Option(metavar="NAME", help="The layer of --figure.  [default: relu4_3]")
    ] = None,
    preset: Annotated[
        str, typer.Option(metavar="default|paper|no-inhibition", help="paper is Algorithm 1.")
    ] = "default",
    backbone: BackboneName = None,
    weights: Weights = None,
    head: HeadFile = None,
    device: Device = None,
    settings: ParameterAssignments = None,
    overwrite: Overwrite = False,
) -> None:
    """Map where a class is in an image, with LICNN.

    The backbone is by default resnet50.tv_in1k, or vgg16.tv_in1k with --preset paper.

    \b
      visattn attend dog.jpg --class dalmatian --out map.png --overlay overlay.png
    """
    from visattn.stimuli.images import read_picture, write_map

    output_paths = [path for path in (out, overlay, figure) if path]
    if len({path.resolve() for path in (image, *output_paths)}) <= len(output_paths):
        raise VisattnError(
            "The image, --out, --overlay and --figure must be different files, "
            f"got {', '.join(map(str, (image, *output_paths)))}."
        )
    if out.suffix.lower() != ".png":
        raise VisattnError(f"--out must end in .png, got {out}.")
    if layer and not figure:
        raise VisattnError(f"--layer {layer} requires --figure.")
    for path in output_paths[1:]:
        from visattn.analysis.plots.figures import (
            check_image_format,  # only figures need matplotlib
        )

        check_image_format(path)
    for path in output_paths:
        check_writable(path, overwrite=overwrite)
    input_image = read_picture(image)

    from visattn.model.licnn.attention import LICNN

    options = _make_model_options(backbone, weights, device, settings)
    licnn = LICNN(preset=preset, head=head, **options)
    attention = licnn.attend(input_image, label)
    with ExitStack() as stack:
        temporary_paths = {
            path: stack.enter_context(write_atomically(path, overwrite=overwrite))
            for path in output_paths
        }
        write_map(attention.get_map(kind), temporary_paths[out])
        if overlay:
            attention.plot(temporary_paths[overlay])
        if figure:
            attention.plot_layer(temporary_paths[figure], layer)
    print(attention)


@app.command("saliency")
def detect_salient_objects(
    *,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_DIR ...")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The output directory: one grey PNG per image.")
    ],
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="default, paper, b1, b2, b3, or a control.")
    ] = "default",
    backbone: BackboneName = None,
    weights: Weights = None,
    head: HeadFile = None,
    device: Device = None,
    settings: ParameterAssignments = None,
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Keep the maps of the same images and options.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the salient objects in images, with LICNN.

    The backbone is by default vgg16.tv_in1k.

    \b
      visattn saliency photos --out maps
    """
    from visattn.checkpoints import compute_digest
    from visattn.model.licnn.parameters import SaliencyParameters
    from visattn.simulations.saliency_batch import assign_map_paths, write_saliency_maps

    options = _make_model_options(backbone, weights, device, settings)
    parameters = SaliencyParameters.from_preset(preset, options["parameters"])
    digest = compute_digest(parameters.by_name(), backbone, weights, head)
    map_paths = assign_map_paths(
        images, out, digest, overwrite=overwrite, skip_existing=skip_existing
    )

    from visattn.model.licnn.saliency import Saliency

    model = Saliency(preset=preset, head=head, **options)
    write_saliency_maps(model, map_paths, digest, overwrite=overwrite, progress=True)
    print(f"Wrote {len(map_paths)} map{'s' * (len(map_paths) != 1)} to {out}.")


@app.command("fit-head")
def fit_head(
    *,
    examples: Annotated[Path, typer.Argument(metavar="DIR", help="One subdirectory per class.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The head to write.")],
    backbone: BackboneName = None,
    weights: Weights = None,
    device: Device = None,
    settings: ParameterAssignments = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a head for your own classes, from labelled images.

    Only a last linear layer is fitted. It needs no boxes and no masks.

    \b
      visattn fit-head pets --out pets.nc
      visattn attend garden.jpg --head pets.nc --class rex --out map.png
    """
    check_writable(out, overwrite=overwrite)

    from visattn.model.licnn.attention import LICNN

    licnn = LICNN(**_make_model_options(backbone, weights, device, settings))
    head = licnn.fit_head(examples, progress=True)
    head.save(out, overwrite=overwrite)
    print(f"Wrote a head for {len(head.classes)} classes on {head.backbone} to {out}.")


@app.command("classes")
def list_classes(
    head: HeadFile = None, backbone: BackboneName = None, weights: Weights = None
) -> None:
    """List the classes that 'attend' accepts, with their indices."""
    from visattn.model.licnn.head import Head
    from visattn.model.networks.classes import IMAGENET_CLASS_COUNT, ClassLabels

    if head:
        class_names = Head.load(head).classes
    elif backbone or weights:
        from visattn.model.licnn.attention import LICNN

        class_names = LICNN(backbone, weights=weights, device="cpu").classes
    else:
        class_names = ClassLabels.from_class_count(IMAGENET_CLASS_COUNT).names
    for index, name in enumerate(class_names):
        print(f"{index:4}  {name}")


def _make_model_options(
    backbone: str | None, weights: Path | None, device: str | None, settings: list[str] | None
) -> dict[str, Any]:
    from visattn.model.parameters import parse_assignments

    overrides = parse_assignments(settings or [])
    return {"backbone": backbone, "weights": weights, "device": device, "parameters": overrides}
