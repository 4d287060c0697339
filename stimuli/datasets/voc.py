"""Images with bounding boxes, in the layout of PASCAL VOC."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from visattn.errors import VisattnError
from visattn.stimuli.user_files import read_text_file

_LAYOUT_HINT = "Expected the directories Annotations, JPEGImages and ImageSets/Main of PASCAL VOC."
_MAX_LIST_BYTES = 20_000_000
_EDGE_TAGS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class BoundingBox:
    """An object's bounding box, in inclusive, zero-based pixel coordinates."""

    label: str
    left: float
    top: float
    right: float
    bottom: float
    difficult: bool = False


@dataclass(frozen=True)
class AnnotatedImage:
    """An image's path, and the bounding boxes of its objects."""

    name: str
    path: Path
    boxes: tuple[BoundingBox, ...]

    @property
    def labels(self) -> list[str]:
        """The classes with an object that is not tagged as difficult."""
        return sorted({box.label for box in self.boxes if not box.difficult})


def read_voc(directory: Path, subset: str) -> list[AnnotatedImage]:
    """Read the annotations of a `subset` such as "test".

    `directory` is the VOC2007 root, VOCdevkit, or the parent of either.
    """
    roots = (directory / name for name in (".", "VOC2007", "VOCdevkit/VOC2007", "voc2007"))
    root = next((root for root in roots if (root / "ImageSets").is_dir()), directory)
    list_path = root / "ImageSets" / "Main" / f"{subset}.txt"
    try:
        names = read_text_file(list_path, _MAX_LIST_BYTES).split()
    except VisattnError as error:
        raise VisattnError(f"{error} {_LAYOUT_HINT}") from error
    if not names:
        raise VisattnError(f"{list_path} lists no images.")
    return [_read_annotation(root, name) for name in dict.fromkeys(names)]


def _read_annotation(root: Path, name: str) -> AnnotatedImage:
    image_path = root / "JPEGImages" / f"{name}.jpg"
    annotation_path = root / "Annotations" / f"{name}.xml"
    for path in (image_path, annotation_path):
        if not path.is_file():
            raise VisattnError(f"Cannot read {path}: there is no such file.")
    try:
        boxes = tuple(map(_parse_box, ElementTree.parse(annotation_path).findall("object")))
    except (OSError, ElementTree.ParseError, ValueError) as error:
        raise VisattnError(f"{annotation_path} is not a VOC annotation: {error}.") from error
    return AnnotatedImage(name, image_path, boxes)


def _parse_box(element: ElementTree.Element) -> BoundingBox:
    left, top, right, bottom = (
        float(element.findtext(f"bndbox/{tag}", "")) - 1 for tag in _EDGE_TAGS
    )
    is_difficult = element.findtext("difficult", "").strip() == "1"
    return BoundingBox(element.findtext("name", "").strip(), left, top, right, bottom, is_difficult)
