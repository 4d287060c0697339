"""LICNN's parameters and presets. `visattn parameters` imports this module without torch."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator

from visattn.errors import make_unknown_name_error
from visattn.model.parameters import Group, ParameterSet, declare_number

VGG16, RESNET50 = "vgg16.tv_in1k", "resnet50.tv_in1k"


def _declare_zoom(default: float) -> Any:
    return declare_number(
        default, 0.5, 6, "Side of the input, relative to that of the training images"
    )


class InhibitionParameters(Group):
    """Lateral inhibition in each layer (Equations 2 to 4)."""

    rule: Literal["lateral", "blur", "none"] = Field(
        default="lateral", description="Equation 3; the blurred Max-C map above its mean; no gate"
    )
    zone: int = declare_number(
        7, 3, 31, "Side of the lateral inhibition zone, an odd number", "cells"
    )
    average: float = declare_number(0.1, 0, 10, "Weight a of the average term")
    differential: float = declare_number(0.9, 0, 10, "Weight b of the differential term")

    @field_validator("zone")
    @classmethod
    def _check_zone_is_odd(cls, zone: int) -> int:
        if zone % 2 == 0:
            raise ValueError("it should be odd")
        return zone


class AttentionMapParameters(Group):
    """How the gated layers are combined into an attention map."""

    method: Literal["top", "paper"] = Field(
        default="top", description="One pass, read in the top layers; or Algorithm 1"
    )
    zoom: float = _declare_zoom(1.4)
    magnify: float = declare_number(
        2, 1, 4, "Zoom of a second pass, relative to the first; 1 disables it"
    )
    blur: float = declare_number(
        0.02, 0, 0.2, "Sigma of the map's Gaussian blur, relative to the longer side"
    )

    @property
    def zooms(self) -> list[float]:
        """The zoom of each pass, in ascending order."""
        return sorted({self.zoom, self.zoom * self.magnify})


class HeadFitParameters(Group):
    """The fit of a head to labelled images."""

    zoom: float = _declare_zoom(2)
    penalty: float = declare_number(
        0.01, 1e-6, 1000, "Weight decay of a head's logistic regression"
    )


class SeedParameters(Group):
    """The seed: the coarse saliency map before refinement."""

    zoom: float = _declare_zoom(2)
    classes: int = declare_number(2, 1, 20, "Number of most probable classes whose maps are summed")
    passes: int = declare_number(1, 1, 2, "With 2, the responses come from a second, gated pass")
    centre: float = declare_number(
        0, 0, 10, "Control: sigma of a centred Gaussian factor; 0 disables it"
    )


class RefinementParameters(Group):
    """The refinement of the seed on superpixels."""

    method: Literal["grouped", "zhu", "none"] = Field(
        default="grouped", description="Grouping and then Zhu's optimisation; that alone; neither"
    )
    superpixels: int = declare_number(600, 16, 3000, "Approximate number of superpixels")
    smoothness: float = declare_number(
        0.5, 0, 100, "Weight of the edges between nearby superpixels"
    )
    colour: float = declare_number(5, 1, 100, "Sigma of the edge weights, as a CIELAB distance")
    border: float = declare_number(
        0.5, 0, 10, "Penalty in grouping for similarity to the image border"
    )


class _PresetParameterSet(ParameterSet):
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]

    inhibition: InhibitionParameters = InhibitionParameters()

    @classmethod
    def from_preset(cls, preset: str, overrides: "Mapping[str, Any] | Self | None" = None) -> Self:
        """Return the values of `preset`, with `overrides` applied."""
        return cls().apply_preset(preset).updated(overrides)

    def apply_preset(self, preset: str) -> Self:
        """Return a copy in which the values that define `preset` are replaced."""
        if preset not in self.presets:
            raise make_unknown_name_error("preset", preset, self.presets)
        return self.updated(self.presets[preset])


_NO_INHIBITION = {"inhibition.rule": "none"}
_PAPER_SALIENCY = {
    "seed.classes": 5,
    "seed.passes": 2,
    "refinement.method": "zhu",
    "refinement.smoothness": 3,
}


class AttentionParameters(_PresetParameterSet):
    """The parameters of `LICNN`: attention maps and head fitting."""

    presets = {  # noqa: RUF012
        "default": {},
        "no-inhibition": _NO_INHIBITION,
        "paper": {
            "attention.method": "paper",
            "attention.zoom": 2,
            "attention.magnify": 1,
            "attention.blur": 0,
        },
    }

    attention: AttentionMapParameters = AttentionMapParameters()
    fit: HeadFitParameters = HeadFitParameters()


class SaliencyParameters(_PresetParameterSet):
    """The parameters of `Saliency`."""

    presets = {  # noqa: RUF012
        "default": {},
        "no-inhibition": _NO_INHIBITION,
        "centre-bias": _NO_INHIBITION | {"seed.centre": 0.3},
        "paper": _PAPER_SALIENCY,
        "one-pass": _PAPER_SALIENCY | {"seed.passes": 1},
        "b1": _PAPER_SALIENCY | _NO_INHIBITION,
        "b2": _PAPER_SALIENCY | {"inhibition.rule": "blur"},
        "b3": _PAPER_SALIENCY | {"refinement.method": "none"},
    }

    seed: SeedParameters = SeedParameters()
    refinement: RefinementParameters = RefinementParameters()
