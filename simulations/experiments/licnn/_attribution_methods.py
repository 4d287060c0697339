"""The attribution methods of the Pointing Game, on one shared backbone."""

from collections.abc import Iterable, Sequence

from visattn.analysis.attention import find_peak_pixel
from visattn.errors import make_unknown_name_error
from visattn.model.licnn.attention import LICNN
from visattn.model.licnn.baselines import BASELINE_METHODS, AttributionBaselines
from visattn.model.licnn.parameters import AttentionParameters
from visattn.model.networks.backbone import Backbone
from visattn.stimuli.frames import Picture

_PRESET_BY_METHOD = {"LICNN": "default", "LICNN-paper": "paper", "LICNN-ungated": "no-inhibition"}
_MATCHED_GRAD_CAM = "Grad-CAM-matched"  # a control with LICNN's zooms and blur
_CENTRE = "Centre"


def check_method_names(methods: Iterable[str]) -> None:
    """Raise `VisattnError` if one of `methods` is unknown."""
    known_methods = [*_PRESET_BY_METHOD, *BASELINE_METHODS, _MATCHED_GRAD_CAM, _CENTRE]
    for method in methods:
        if method not in known_methods:
            raise make_unknown_name_error("method", method, known_methods)


class AttributionMethods:
    """LICNN with `parameters` under each preset, and the baselines."""

    def __init__(self, backbone: Backbone, parameters: AttentionParameters) -> None:
        self._baselines, self._map_parameters = AttributionBaselines(backbone), parameters.attention
        self._licnn_by_method = {
            method: LICNN(backbone, parameters.apply_preset(preset))
            for method, preset in _PRESET_BY_METHOD.items()
        }

    def find_peaks(
        self, method: str, image: Picture, labels: Sequence[str]
    ) -> list[tuple[int, int]]:
        """Return the peak (x, y) of each label's map, or the image centre if it is constant."""
        centre = image.shape[1] // 2, image.shape[0] // 2
        if method == _CENTRE:
            return [centre] * len(labels)
        compute_map = self._baselines.compute_map
        if method in self._licnn_by_method:
            maps = list(self._licnn_by_method[method].maps(image, labels))
        elif method == _MATCHED_GRAD_CAM:
            zooms, blur = self._map_parameters.zooms, self._map_parameters.blur
            maps = [compute_map("Grad-CAM", image, label, zooms, blur) for label in labels]
        else:
            maps = [compute_map(method, image, label) for label in labels]
        return [find_peak_pixel(class_map) or centre for class_map in maps]
