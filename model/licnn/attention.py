"""LICNN's category-specific attention: maps of where a class is in an image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, groupby
from math import prod
from typing import Any

import visattn.model.networks  # noqa: F401  (raises VisattnError if torch is not installed)

# isort: split
import numpy as np
import torch
from torch import nn

from visattn.analysis.attention import Attention, LayerMaps
from visattn.checkpoints import CheckpointStore
from visattn.errors import VisattnError
from visattn.files import PathName
from visattn.model.licnn.attention_pass import AttentionPass
from visattn.model.licnn.head import Head, LabelledImages, load_backbone_with_head
from visattn.model.licnn.maps import merge_zoom_maps
from visattn.model.licnn.parameters import RESNET50, VGG16, AttentionParameters
from visattn.model.networks.backbone import Backbone
from visattn.model.networks.precision import enable_exact_gradients
from visattn.stimuli.frames import Picture, convert_to_uint8
from visattn.stimuli.images import ImageSource, read_picture

type Label = str | int

_GPU_BATCH_SIZE = 8  # on a CPU, a batch size of 1 is fastest
_MAX_OUTPUT_BYTES = 2**31  # of one call of `LICNN.maps`


class LICNN:
    """Attention maps by lateral inhibition in a classifier's gradients (Cao et al. 2018).

    Parameters
    ----------
    backbone : str, torch.nn.Module or Backbone, optional
        The classifier. The default is the backbone of `head` if that is given, VGG16 for the preset
        `"paper"`, and otherwise ResNet-50.
    parameters : mapping, optional
        Values that override the preset's, by name, such as `{"inhibition.zone": 5}`.
    preset : {"default", "paper", "no-inhibition"}
        `"default"` reads the top layers in one pass, `"paper"` is Algorithm 1, and
        `"no-inhibition"` is the default with every gate open.
    head : Head, str or path, optional
        A result of `fit_head`, or its file. It replaces the backbone's last linear layer.
    **backbone_options
        Keyword arguments for `Backbone`, such as `weights` and `device`.

    Attributes
    ----------
    backbone : Backbone
        The classifier, including the head.

    Raises
    ------
    VisattnError
        If the preset or a parameter is invalid, the backbone cannot be loaded, or the head was
        fitted on other weights.

    Examples
    --------
    >>> licnn = visattn.LICNN("resnet18.a1_in1k", {"inhibition.zone": 5})
    >>> print(licnn.attend("left.png", "pop bottle"))
    pop bottle, soda bottle peaks at (..., ...) px. ...
    """

    def __init__(
        self,
        backbone: str | nn.Module | Backbone | None = None,
        parameters: Mapping[str, Any] | AttentionParameters | None = None,
        *,
        preset: str = "default",
        head: Head | PathName | None = None,
        **backbone_options: Any,
    ) -> None:
        self.parameters = AttentionParameters.from_preset(preset, parameters)
        default_name = VGG16 if self.parameters.attention.method == "paper" else RESNET50
        self.backbone = load_backbone_with_head(backbone, head, default_name, backbone_options)
        self.backbone.check_zoom(max(self.parameters.attention.zooms))

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the classifier's outputs."""
        return self.backbone.classes.names

    def attend(self, image: ImageSource, label: Label) -> Attention:
        """Compute the attention maps of one class, and the inhibition in each layer.

        Parameters
        ----------
        image : str, path, PIL.Image.Image, numpy.ndarray or torch.Tensor
            An array has shape (rows, columns[, channels]). A tensor may have its channels first.
        label : str or int
            The class: a case-insensitive name or synonym, or a zero-based index.

        Returns
        -------
        Attention

        Raises
        ------
        VisattnError
            If `image` cannot be read, or `label` is unknown or ambiguous.

        Examples
        --------
        >>> attention = visattn.LICNN("resnet18.a1_in1k").attend("left.png", "pop bottle")
        >>> attention.gradient_map.shape
        (360, 480)
        """
        return next(self.attend_batch([(image, label)]))

    def attend_batch(
        self, pairs: Iterable[tuple[ImageSource, Label]], batch_size: int | None = None
    ) -> Iterator[Attention]:
        """Run `attend` on many images. Consecutive images of equal shape form a batch.

        Parameters
        ----------
        pairs : iterable of (image, label)
            The arguments of `attend`. They are read lazily.
        batch_size : int, optional
            The maximum number of images in a batch. The default is 1 on a CPU and 8 on a GPU.

        Yields
        ------
        Attention
            One result per pair, in input order.

        Examples
        --------
        >>> licnn = visattn.LICNN("resnet18.a1_in1k", {"attention.magnify": 1})
        >>> pairs = [("left.png", "carton"), ("right.png", "carton")]
        >>> [attention.label for attention in licnn.attend_batch(pairs)]
        ['carton', 'carton']
        """
        get_index = self.backbone.classes.get_index
        batch_size = batch_size or (1 if self.backbone.device.type == "cpu" else _GPU_BATCH_SIZE)
        loaded_pairs = ((get_index(label), read_picture(image)) for image, label in pairs)
        for _, group in groupby(loaded_pairs, key=lambda pair: pair[1].shape):
            for batch in batched(group, batch_size):
                class_indices, images = zip(*batch, strict=True)
                yield from self._compute_attention(images, class_indices)

    def maps(self, image: ImageSource, labels: Label | Iterable[Label]) -> np.ndarray:
        """Compute only the gradient-based maps, for several classes in one image.

        The classes share the forward pass, and layers that these maps do not read are skipped.

        Parameters
        ----------
        image : str, path, PIL.Image.Image, numpy.ndarray or torch.Tensor
            An array has shape (rows, columns[, channels]). A tensor may have its channels first.
        labels : iterable of str or int
            The classes, as for `attend`.

        Returns
        -------
        numpy.ndarray
            float32, of shape (labels, rows, columns). Each map has an L2 norm of 1, or is zero.

        Raises
        ------
        VisattnError
            If a label is unknown, or the result would exceed 2 GiB.

        Examples
        --------
        >>> visattn.LICNN("resnet18.a1_in1k").maps("left.png", ["pop bottle", "carton"]).shape
        (2, 360, 480)
        """
        label_list: Any = (
            labels if np.iterable(labels) and not isinstance(labels, str) else [labels]
        )
        class_indices = [self.backbone.classes.get_index(label) for label in label_list]
        image = read_picture(image)
        if (byte_count := 4 * len(class_indices) * prod(image.shape)) > _MAX_OUTPUT_BYTES:
            raise VisattnError(
                f"{len(class_indices)} maps of {image.shape[1]} x {image.shape[0]} px require "
                f"{byte_count / 2**30:.1f} GiB, and the limit is {_MAX_OUTPUT_BYTES >> 30} GiB. "
                "Pass fewer labels per call, or downscale the image."
            )
        maps = np.empty((len(class_indices), *image.shape), np.float32)
        zooms, blur = self.parameters.attention.zooms, self.parameters.attention.blur
        with enable_exact_gradients():
            passes = [self._run_pass([image], zoom, include_all_layers=False) for zoom in zooms]
            for map_index, class_index in enumerate(class_indices):
                zoom_maps = [zoom_pass.compute_gradient_map([class_index]) for zoom_pass in passes]
                maps[map_index] = merge_zoom_maps(zoom_maps, blur, image.shape)[0]
        return maps

    def fit_head(
        self,
        examples: LabelledImages,
        *,
        progress: bool = False,
        journal: CheckpointStore | None = None,
    ) -> Head:
        """Fit a last linear layer for your own classes. The backbone is not modified.

        Parameters
        ----------
        examples : str, path or mapping
            A directory with one subdirectory of images per class, or a mapping from class names to
            images. An image that is listed under several names belongs to all those classes.
        progress : bool
            Whether to show a progress bar.
        journal : CheckpointStore, optional
            An experiment's `journal`. It stores the features of each image file, so that an
            interrupted fit resumes.

        Returns
        -------
        Head

        Raises
        ------
        VisattnError
            If there are fewer than 2 classes or more than 100,000 images, or a class is empty.

        Examples
        --------
        >>> licnn = visattn.LICNN("resnet18.a1_in1k", {"fit.zoom": 0.5})
        >>> licnn.fit_head("views").classes
        ('bottle', 'box', 'tape')
        """
        from visattn.model.licnn.fitting import fit_head  # scipy.optimize is slow to import

        checkpoints = journal or CheckpointStore()
        return fit_head(self.backbone, examples, self.parameters.fit, checkpoints, progress)

    def _run_pass(
        self, images: Sequence[Picture], zoom: float, *, include_all_layers: bool
    ) -> AttentionPass:
        inputs = torch.cat([self.backbone.preprocess_image(image, zoom) for image in images])
        return AttentionPass(
            self.backbone, inputs, self.parameters, include_all_layers=include_all_layers
        )

    def _compute_attention(
        self, images: Sequence[Picture], class_indices: Sequence[int]
    ) -> list[Attention]:
        base_zoom, *larger_zooms = self.parameters.attention.zooms
        with enable_exact_gradients():
            # Each pass is a temporary, so that its graph is freed before the next one is built.
            result = self._run_pass(images, base_zoom, include_all_layers=True).compute_all_maps(
                class_indices
            )
            magnified_maps = [
                self._run_pass(images, zoom, include_all_layers=False).compute_gradient_map(
                    class_indices
                )
                for zoom in larger_zooms
            ]
        shape, blur, logits = images[0].shape, self.parameters.attention.blur, result.logits
        gradient_maps = merge_zoom_maps([result.gradient_map, *magnified_maps], blur, shape)
        response_maps = merge_zoom_maps([result.response_map], 0, shape)
        return [
            Attention(
                image=convert_to_uint8(image.to_opaque().pixels),
                label=self.classes[class_index],
                score=float(logits[image_index, class_index]),
                rank=int((logits[image_index] > logits[image_index, class_index]).sum()) + 1,
                gradient_map=gradient_maps[image_index],
                response_map=response_maps[image_index],
                layers={
                    name: LayerMaps(*(maps[image_index].cpu().numpy() for maps in layer))
                    for name, layer in zip(self.backbone.layers, result.layers, strict=True)
                },
            )
            for image_index, (image, class_index) in enumerate(
                zip(images, class_indices, strict=True)
            )
        ]
