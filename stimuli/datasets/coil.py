"""The benchmark protocol: COIL-100 objects on Middlebury stereo photographs.

Two turntable views 5 degrees apart are a stereo pair with real parallax. In every 60 degrees, the
views from 0 to 35 are for learning, and the pair at 45 and 50 is for testing.
"""

import os
import re
from functools import cache
from pathlib import Path

from visattn.errors import VisattnError, make_unknown_name_error
from visattn.stimuli.cutout import cut_out
from visattn.stimuli.datasets.object_set import ObjectSet
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import read_frame, read_picture
from visattn.stimuli.scenes import fit_background

_VIEW_SIZE_PX = 96
_PARALLAX_DEG = 5
_SECTOR_STARTS_DEG = range(0, 360, 60)


class CoilObjectSet(ObjectSet):
    """A directory of COIL-100 files, in which `obj7__35.png` is object 7 at 35 degrees.

    `angle_offset_deg` is added to every angle, which shifts the protocol to other views.
    `object_stride` is the stride with which objects are selected.
    """

    training_angles = tuple(
        sector + angle for sector in _SECTOR_STARTS_DEG for angle in (0, 10, 20, 30)
    )
    test_angles = tuple(sector + 45 for sector in _SECTOR_STARTS_DEG)
    unused_angles = tuple(sector + angle for sector in _SECTOR_STARTS_DEG for angle in (40, 55))

    def __init__(
        self, directory: str | os.PathLike[str], angle_offset_deg: int = 0, object_stride: int = 1
    ) -> None:
        self._directory, self._angle_offset = Path(directory), angle_offset_deg
        matches = (
            re.fullmatch(r"obj(\d+)__0", path.stem) for path in self._directory.glob("*.png")
        )
        numbers = sorted(int(match[1]) for match in matches if match)
        self.objects = tuple(f"obj{number}" for number in numbers[::object_stride])
        if not self.objects:
            raise VisattnError(f"{directory} has no COIL-100 files, such as obj1__0.png.")
        self.get_view = cache(self._read_view)

    def get_stereo_view(self, name: str, angle: float) -> Frame:
        """Return the views at `angle` and `angle` + 5 degrees as a stereo frame."""
        return Frame(self.get_view(name, angle), self.get_view(name, angle + _PARALLAX_DEG))

    def _read_view(self, name: str, angle: float) -> Picture:
        if name not in self.objects:
            raise make_unknown_name_error("COIL object", name, self.objects)
        image = read_picture(
            self._directory / f"{name}__{(angle + self._angle_offset) % 360:g}.png"
        )
        return cut_out(image).rescale(_VIEW_SIZE_PX / max(image.shape))


def read_backgrounds(directory: str | os.PathLike[str]) -> dict[str, Frame]:
    """Read each Middlebury subdirectory's `view1.png` and `view5.png` at the scene size."""
    left_paths = sorted(Path(directory).glob("*/view1.png"))
    if not left_paths:
        raise VisattnError(f"{directory} has no subdirectories with view1.png and view5.png.")
    pairs = {left.parent.name: read_frame(left, left.with_name("view5.png")) for left in left_paths}
    return {name: fit_background(pair) for name, pair in pairs.items()}
