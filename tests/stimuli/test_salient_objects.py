"""Reading the masks and directory layouts of salient-object data sets."""

import numpy as np
import pytest
from licnn_images import make_noise_image
from PIL import Image

from visattn import VisattnError
from visattn.stimuli.datasets.salient_objects import list_image_mask_pairs, read_mask


def make_palette_image(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8)).convert("P")
    image.putpalette([value for colour in colours for value in colour])
    return image


@pytest.mark.parametrize(
    "encode_mask",
    [
        lambda mask: Image.fromarray(mask),
        lambda mask: Image.fromarray(mask.astype(np.uint8)),
        lambda mask: Image.fromarray(mask.astype(np.uint8) * 255).convert("RGB"),
        lambda mask: Image.fromarray(mask.astype(np.uint16) * 65535),
        lambda mask: Image.fromarray(np.where(mask, 200, 90).astype(np.uint8)),
        lambda mask: make_palette_image(mask, [(0, 0, 0), (128, 0, 0)]),
        lambda mask: make_palette_image(~mask, [(255, 255, 255), (0, 0, 0)]),
        lambda mask: make_palette_image(
            mask * (1 + np.arange(64) % 2), [(0, 0, 0), (64, 0, 0), (0, 192, 0)]
        ),
        lambda mask: Image.fromarray(np.dstack([mask * 0, mask * 255]).astype(np.uint8)),
        lambda mask: Image.fromarray(np.dstack([mask * 255, 255 - np.eye(64)]).astype(np.uint8)),
        lambda mask: make_palette_image(
            mask + 2 * np.eye(64), [(90,) * 3, (200,) * 3, (99, 90, 90), (200,) * 3]
        ),
    ],
)
def test_read_mask_is_independent_of_encoding(encode_mask, tmp_path):
    mask = make_noise_image()[..., 0] > 0.5
    encode_mask(mask).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), mask)


@pytest.mark.parametrize(
    "directory_names",
    [("images", "masks"), ("imgs", "gt"), ("DUT-OMRON-image", "pixelwiseGT-new-PNG")],
)
def test_images_are_paired_with_masks_in_each_data_set_layout(directory_names, tmp_path):
    image_directory, mask_directory = (tmp_path / name for name in directory_names)
    for path in (
        image_directory / "a.JPG",
        image_directory / ".DS_Store",
        mask_directory / "a.png",
        mask_directory / "extra.png",
    ):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert list_image_mask_pairs(tmp_path) == [
        (image_directory / "a.JPG", mask_directory / "a.png")
    ]
    (image_directory / "b.jpg").touch()
    with pytest.raises(VisattnError, match=r"b\.jpg has no mask"):
        list_image_mask_pairs(tmp_path)
