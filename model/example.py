"""A target that is cued by one example image, without training."""

from contextlib import suppress
from dataclasses import replace

from visattn.errors import VisattnError, add_error_context
from visattn.files import PathName
from visattn.model.learning.patches import normalise_fields
from visattn.model.learning.training import learn, resolve_front_end
from visattn.model.memory import Memory, resolve_memory
from visattn.stimuli.cutout import cut_out
from visattn.stimuli.frames import Picture
from visattn.stimuli.images import ImageSource, read_picture

_DEFAULT_NAME = "example"


def from_example(
    example: ImageSource,
    name: str | None = None,
    *,
    memory: Memory | PathName | None = None,
    front_end: str | None = None,
) -> Memory:
    """Create a memory whose last object is one view cell with V1's response to an image.

    Parameters
    ----------
    example : path, PIL.Image.Image or numpy.ndarray
        The object, with an alpha channel or on a plain background. Any other image is treated as a
        tight crop, which the object fills.
    name : str, optional
        The object's name. The default is that of the object in `memory` with a view that matches
        the example by at least ``learning.vigilance``, or else "example".
    memory : Memory or path, optional
        Its objects are kept as distractors, except one called `name`, which is replaced.
    front_end : str, optional
        As for `visattn.learn`. The default is that of `memory`, or else ``"v1"``.

    Returns
    -------
    Memory
        A new memory.

    Raises
    ------
    VisattnError
        If `example` cannot be read, or shows no object of a usable size.

    Examples
    --------
    >>> visattn.from_example("views/tape/009_left.png").objects
    ('example',)
    >>> visattn.from_example("views/box/009_left.png", "box", memory="memory.nc").objects
    ('bottle', 'tape', 'box')
    """
    image = read_picture(example)
    base_memory = None if memory is None else resolve_memory(memory)
    front_end = resolve_front_end(front_end, base_memory)
    with add_error_context("The example"):
        views = [cut_out(image)]
        if base_memory is None:
            return learn({name or _DEFAULT_NAME: views}, front_end=front_end)
        # The object's existing views are removed, or they would suppress the example.
        name = name or _find_matching_object(views, base_memory) or _DEFAULT_NAME
        with suppress(VisattnError):
            name = base_memory.objects[base_memory.index(name)]
        other_names = [other for other in base_memory.objects if other != name]
        if not other_names:
            return learn({name: views}, base_memory.parameters, front_end=front_end)
        return learn({name: views}, memory=base_memory.only(other_names))


def _find_matching_object(views: list[Picture], base_memory: Memory) -> str | None:
    """Return the object with a cell that matches by at least `learning.vigilance`, or None."""
    unused_name = max(base_memory.objects, key=len) + "?"
    merged = learn({unused_name: views}, memory=replace(base_memory, front_end="v1", patches=None))
    cell_vectors = normalise_fields(merged.weights, merged.masks)
    similarities = cell_vectors[:-1] @ cell_vectors[-1]
    is_match = similarities.max() >= base_memory.parameters.learning.vigilance
    return base_memory.objects[base_memory.owners[similarities.argmax()]] if is_match else None
