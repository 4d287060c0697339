"""LICNN as a feedback source for the cortical model."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from math import prod, sqrt
from typing import Any
from weakref import WeakKeyDictionary

import visattn.model.networks  # noqa: F401  (raises VisattnError if torch is not installed)

# isort: split
import numpy as np
from torch import nn

from visattn.cache import lock_cache_entry
from visattn.checkpoints import CheckpointStore
from visattn.errors import VisattnError
from visattn.model.feedback import Maps, Source
from visattn.model.front_end.v1_front_end import has_colour
from visattn.model.licnn.attention_pass import AttentionPass
from visattn.model.licnn.fitting import fit_head
from visattn.model.licnn.head import Head, load_backbone_with_head
from visattn.model.licnn.maps import normalise_max
from visattn.model.licnn.parameters import AttentionParameters, HeadFitParameters
from visattn.model.memory import Memory
from visattn.model.networks.backbone import Backbone
from visattn.model.networks.precision import enable_exact_gradients
from visattn.stimuli.datasets import backgrounds
from visattn.stimuli.frames import Frame, Picture, convert_to_uint8
from visattn.stimuli.images import read_picture

DEFAULT_BACKBONE = "resnet18.a1_in1k"

_MAGNIFICATION = 1.5  # of objects in the network's input, relative to their learned size
_CANVAS_SIDE_PX = 128  # of each training image, at the objects' learned size
_CLASS_EXAMPLE_COUNT = 16  # training images per class
_MAX_DISTRACTOR_COUNT = 3  # only the ignored objects with the highest logits inhibit
_INHIBITION_WEIGHT = 0.3  # at higher values, the network's errors override the cortical model
_BACKGROUND_CLASS = "/"  # cannot be a directory name, and so not that of a learned object
_MAX_SCENE_SIDE_PX = 2000  # the square root of the area of the network's input


class LICNNFeedback(Source):
    """A feedback source that guides the cortical model with LICNN's attention maps.

    The target's map is a gain on HVA-e. FEFm is inhibited where a distractor's map is higher.
    For each memory, a head is fitted once on the images of its views, and stored in the cache.

    Parameters
    ----------
    backbone : str, torch.nn.Module or Backbone
        The classifier whose features the head reads.
    parameters : mapping, optional
        Values that override those of the default preset of `LICNN`, by name.
    **backbone_options
        Keyword arguments for `Backbone`, such as `weights` and `device`.

    Raises
    ------
    VisattnError
        If a parameter is invalid, or the backbone cannot be loaded.

    Examples
    --------
    >>> source = visattn.LICNNFeedback("resnet18.a1_in1k", {"inhibition.zone": 5})
    >>> memory = visattn.Memory.load("memory.nc")
    >>> cortex = visattn.Cortex(memory, feedback=["suppression", source])
    """

    def __init__(
        self,
        backbone: str | nn.Module | Backbone = DEFAULT_BACKBONE,
        parameters: Mapping[str, Any] | None = None,
        **backbone_options: Any,
    ) -> None:
        self.parameters = AttentionParameters.from_preset("default", parameters)
        self._backbone = load_backbone_with_head(backbone, None, DEFAULT_BACKBONE, backbone_options)
        self._fitted_backbones: WeakKeyDictionary[Memory, dict[bool, Backbone]] = (
            WeakKeyDictionary()
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fitted_backbones": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _fitted_backbones=WeakKeyDictionary())

    def look(self, scene: Frame, memory: Memory) -> "ObjectClassifier":
        """Prepare the left image of a scene. All searches in it share one forward pass.

        Parameters
        ----------
        scene : Frame
            The image or stereo pair.
        memory : Memory
            The learned objects, which become the classes.

        Returns
        -------
        ObjectClassifier
            The argument `seen` of `maps`.

        Raises
        ------
        VisattnError
            If `memory` has no view images.

        Examples
        --------
        >>> from visattn.stimuli.images import read_frame
        >>> memory = visattn.Memory.load("memory.nc").only(["tape"])
        >>> classifier = visattn.LICNNFeedback().look(read_frame("left.png"), memory)
        """
        is_colour = bool(memory.is_coloured.any()) and has_colour(scene.left)
        backbones = self._fitted_backbones.setdefault(memory, {})
        if is_colour not in backbones:
            head = self._load_or_fit_head(memory, is_colour)
            backbones[is_colour] = head.attach_to(self._backbone)
        image = scene.left if is_colour else scene.left.to_grey()
        side_px = min(sqrt(prod(image.shape)) * memory.zoom * _MAGNIFICATION, _MAX_SCENE_SIDE_PX)
        zoom = side_px / self._backbone.size
        return ObjectClassifier(backbones[is_colour], image, zoom, self.parameters)

    def maps(self, seen: "ObjectClassifier", target: str, ignored: tuple[str, ...]) -> Maps:
        """Compute the feedback for one search, with one backward pass per uncached object.

        Parameters
        ----------
        seen : ObjectClassifier
            The result of `look`.
        target : str
            The name of the cued object.
        ignored : tuple of str
            The names of the objects to suppress. The 3 with the highest logits inhibit.

        Returns
        -------
        Maps
            The gain (0 to 1) and the inhibition (0 to 0.3), at the resolution of the network's
            input.

        Examples
        --------
        >>> from visattn.stimuli.images import read_frame
        >>> memory = visattn.Memory.load("memory.nc").only(["tape"])
        >>> source = visattn.LICNNFeedback()
        >>> maps = source.maps(source.look(read_frame("left.png"), memory), "tape", ())
        >>> float(maps.gain.max()), float(maps.inhibition.max())
        (1.0, 0.0)
        """
        gain = seen.get_gradient_map(target)
        distractors = sorted(ignored, key=seen.get_logit)[-_MAX_DISTRACTOR_COUNT:]
        maximum = np.max([gain, *map(seen.get_gradient_map, distractors)], axis=0)
        return Maps(gain, _INHIBITION_WEIGHT * (maximum - gain))

    def _load_or_fit_head(self, memory: Memory, is_colour: bool) -> Head:
        if not memory.pictures:
            raise VisattnError(
                "LICNNFeedback requires the view images, but memory.pictures is empty. "
                "Create the memory with visattn.learn."
            )
        backbone = self._backbone
        fit_parameters = HeadFitParameters(
            zoom=_CANVAS_SIDE_PX * _MAGNIFICATION / backbone.size,
            penalty=self.parameters.fit.penalty,
        )
        view_bytes = b"".join(view.tobytes() for view in memory.pictures)
        key_components = (
            memory.objects,
            memory.owners.tolist(),
            is_colour,
            fit_parameters,
            _CLASS_EXAMPLE_COUNT,
            hashlib.sha256(view_bytes).hexdigest(),
            backbone.signature.tobytes(),
        )
        with lock_cache_entry("head", key_components, ".nc") as path:
            with suppress(VisattnError):
                return Head.load(path)
            rng = np.random.default_rng(0)
            examples = {
                name: list(_generate_training_images(memory, name, is_colour, rng))
                for name in (*memory.objects, _BACKGROUND_CLASS)
            }
            head = fit_head(backbone, examples, fit_parameters, CheckpointStore(), progress=True)
            with suppress(VisattnError):  # the cache's disk may be full
                head.save(path, overwrite=True)
            return head


class ObjectClassifier:
    """A backbone with one class per learned object, applied to `image` at `zoom`.

    The forward pass and each object's map are computed on first use, and cached.
    """

    def __init__(
        self, backbone: Backbone, image: Picture, zoom: float, parameters: AttentionParameters
    ) -> None:
        self.backbone, self.image, self.zoom = backbone, image, zoom
        self._parameters = parameters
        self._map_cache: dict[str, np.ndarray] = {}

    def get_logit(self, object_name: str) -> float:
        """Return the object's logit."""
        class_index = self.backbone.classes.names.index(object_name)
        return float(self._attention_pass.logits[0, class_index])

    def get_gradient_map(self, object_name: str) -> np.ndarray:
        """Return the object's gradient-based map, with a maximum of 1, at the input resolution."""
        if object_name not in self._map_cache:
            class_index = self.backbone.classes.names.index(object_name)
            with enable_exact_gradients():
                gradient_map = self._attention_pass.compute_gradient_map([class_index])
            self._map_cache[object_name] = normalise_max(gradient_map)[0].cpu().numpy()
        return self._map_cache[object_name]

    @cached_property
    def _attention_pass(self) -> AttentionPass:
        with enable_exact_gradients():
            inputs = self.backbone.preprocess_image(self.image, self.zoom)
            return AttentionPass(self.backbone, inputs, self._parameters, include_all_layers=False)


def _generate_training_images(
    memory: Memory, class_name: str, is_colour: bool, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield an object's views on random backgrounds, or empty ones for `_BACKGROUND_CLASS`."""
    is_background = class_name == _BACKGROUND_CLASS
    view_indices = [] if is_background else (memory.owners == memory.index(class_name)).nonzero()[0]
    canvas_shape = _CANVAS_SIDE_PX, _CANVAS_SIDE_PX
    for example_index in range(_CLASS_EXAMPLE_COUNT):
        noise = np.dstack(
            [backgrounds.make_noise_background(rng, canvas_shape).left.pixels for _ in range(4)]
        )
        texture = noise[..., :1] * 0.7 + noise[..., 1:] * 0.3
        canvas = (texture - 0.5) * rng.uniform(0, 2) + rng.uniform(0, 0.8) + rng.normal(0, 0.05, 3)
        if len(view_indices):
            view_index = view_indices[example_index * len(view_indices) // _CLASS_EXAMPLE_COUNT]
            view = read_picture(memory.pictures[view_index])
            view = view.rescale(min(rng.uniform(0.85, 1.15), _CANVAS_SIDE_PX / max(view.shape)))
            top, left = (rng.integers(_CANVAS_SIDE_PX - side + 1) for side in view.shape)
            region = canvas[top : top + view.shape[0], left : left + view.shape[1]]
            region += view.coverage[..., None] * (view.pixels - region)
        image = Picture(canvas.clip(0, 1).astype(np.float32))
        yield convert_to_uint8((image if is_colour else image.to_grey()).pixels)
