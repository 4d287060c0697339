"""Write the generated sets of docs/accuracy.md, in the layout of `visattn experiment photographs`.

Usage: python benchmarks/photograph_sets.py DATA OUT, where DATA contains coil100/, middlebury/,
photographs/ and voc2007/. Another --seed gives other packs, crops, objects and scenes.
"""

import string
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont
from scipy import ndimage

from visattn.stimuli.datasets import load_coil, load_photographs
from visattn.stimuli.datasets.voc import AnnotatedImage, read_voc
from visattn.stimuli.frames import Frame, Picture
from visattn.stimuli.images import write_png
from visattn.stimuli.scenes import compose_scene, fit_background
from visattn.stimuli.views import write_views

BOX_COLUMNS = ("x0", "y0", "x1", "y1")
PACK_SIZE_PX = 300, 420
FAMILY_COUNT, VARIANT_COUNT, KNOWN_PACK_COUNT = 8, 3, 15


def make_row(scene: str, cue: dict[str, str], box=None) -> dict:
    box_cells = {} if box is None else dict(zip(BOX_COLUMNS, np.rint(box), strict=True))
    return {"left": scene, **cue, "present": int(box is not None), **box_cells}


def write_table(directory: Path, rows: list[dict]) -> None:
    pd.DataFrame(rows).to_csv(directory / "trials.csv", index=False)


def save_image(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=80)


def apply_camera(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Add blur, uneven illumination, a colour cast and noise."""
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.2)))) / 255
    light = Image.fromarray(rng.uniform(0.6, 1.15, (3, 4)).astype("f4")).resize(image.size)
    pixels = pixels ** rng.uniform(0.75, 1.25) * np.asarray(light)[..., None]
    pixels = pixels * rng.uniform(0.9, 1.1, 3) + rng.normal(0, 0.015, pixels.shape)
    return Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8))


def apply_shop_lighting(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Add glare and a tint, and reduce the saturation, since a view is a clean print file."""
    pixels = np.asarray(ImageEnhance.Color(image).enhance(rng.uniform(0.55, 1))) / 255
    glare = Image.fromarray((0.45 * rng.random((9, 12)) ** 4).astype("f4")).resize(image.size)
    pixels += np.asarray(glare)[..., None] * (1 - pixels)
    return Image.fromarray((255 * pixels * rng.uniform(0.75, 1, 3)).clip(0, 255).astype(np.uint8))


def draw_pack_family(photographs: list[Path], rng: np.random.Generator) -> list[Image.Image]:
    """Draw packs that share a brand, a layout and a photograph, but not a band and an inset."""

    def sample_colour() -> tuple[int, ...]:
        return tuple(rng.integers(0, 256, 3).tolist())

    def sample_word() -> str:
        return "".join(rng.choice(list(string.ascii_letters), rng.integers(4, 7)))

    def read_photograph(size: tuple[int, int]) -> Image.Image:
        return Image.open(photographs[rng.integers(len(photographs))]).convert("RGB").resize(size)

    base = Image.new("RGB", PACK_SIZE_PX, sample_colour())
    base.paste(read_photograph((260, 190)), (int(rng.integers(0, 41)), 215))
    style = {"anchor": "mm", "stroke_width": 3, "stroke_fill": "black"}
    brand_font, variant_font = ImageFont.load_default(78), ImageFont.load_default(44)
    ImageDraw.Draw(base).text((150, 60), sample_word(), "white", brand_font, **style)
    packs = []
    for _ in range(VARIANT_COUNT):
        draw = ImageDraw.Draw(pack := base.copy())
        draw.rectangle((0, 125, 300, 200), sample_colour())
        draw.text((150, 162), sample_word(), sample_colour(), variant_font, **style)
        pack.paste(read_photograph((90, 90)), (200, 310))
        packs.append(pack)
    return packs


def write_shelves(directory: Path, photographs: list[Path], rng: np.random.Generator) -> None:
    """Each pack has one view of its own resolution, and is 60 to 330 px tall on the shelves."""
    packs = [pack for _ in range(FAMILY_COUNT) for pack in draw_pack_family(photographs, rng)]
    for index, pack in enumerate(packs[:KNOWN_PACK_COUNT]):
        size = np.multiply(PACK_SIZE_PX, 2 ** rng.uniform(-1, 1.5)).astype(int)
        save_image(pack.resize(tuple(size)).convert("RGBA"), directory / f"views/pack{index}/0.png")
    rows = []
    for number in range(20):
        height, scene_name = int(2 ** rng.uniform(6, 8.4)), f"scenes/{number}.jpg"
        scene, boxes = Image.new("RGB", (800, 600), (50, 45, 45)), {}
        unknown = range(KNOWN_PACK_COUNT, len(packs))
        stock = [*rng.permutation(len(packs))[:14], *rng.choice(unknown, 200)]
        stock = rng.permutation(stock[: int(480_000 / (1.25 * height) ** 2)]).tolist()
        for bottom in range(int(1.2 * height), 600, int(1.3 * height)):
            left = int(rng.integers(0, 30))
            while stock and left + height < 800:
                index, factor = stock.pop(), height / PACK_SIZE_PX[1] * rng.uniform(0.8, 1.1)
                size = np.multiply(PACK_SIZE_PX, (factor * rng.uniform(0.7, 1.1), factor))
                pack = packs[index].convert("RGBA").resize(tuple(size.astype(int)))
                pack = pack.rotate(rng.normal(0, 3), Image.Resampling.BICUBIC, expand=True)
                first, top = left, bottom - pack.height
                for _ in range(rng.integers(1, 3)):  # facings
                    scene.paste(pack, (left, top), pack)
                    left += pack.width
                boxes[index] = first, top, left, bottom
            rail = 0, bottom - rng.uniform(0, 0.15) * height, 800, bottom + height // 8
            ImageDraw.Draw(scene).rectangle(rail, "gainsboro")
        save_image(apply_camera(apply_shop_lighting(scene, rng), rng), directory / scene_name)
        rows += [
            make_row(scene_name, {"target": f"pack{index}"}, boxes.get(index))
            for index in range(KNOWN_PACK_COUNT)
        ]
    write_table(directory, rows)


def write_crops(directory: Path, images: list[AnnotatedImage], rng: np.random.Generator) -> None:
    """Seek an annotated box in its own image after a deformation, and in another image."""
    pairs = [
        (image, box)
        for image in images
        for box in image.boxes[:1]
        if 18 < min(box.right - box.left, box.bottom - box.top) < 130
    ]
    rows = []
    for number, (image, box) in enumerate(pairs[:50]):
        photograph = Image.open(image.path).convert("RGB")
        corners = np.array([box.left, box.top, box.right, box.bottom], int)
        cue = {"example": f"examples/{number}.png"}
        save_image(photograph.crop(corners.tolist()).convert("RGBA"), directory / cue["example"])
        pixels, size = np.asarray(photograph), (corners[2:] - corners[:2])[::-1]
        centre = (corners[:2] + corners[2:])[::-1] / 2
        offsets = np.moveaxis(np.indices(pixels.shape[:2]), 0, 2) - centre
        matrix = (np.eye(2) + rng.normal(0, 0.1, (2, 2))) * 2 ** rng.uniform(-0.4, 0.4)
        noise = ndimage.gaussian_filter(rng.normal(size=offsets.shape), size.min() / 3, axes=(0, 1))
        sources = offsets @ matrix.T + noise * (0.09 * size.min() / noise.std())
        # The background moves behind the object.
        sources[np.linalg.norm(sources / size, axis=2) > 0.48] += rng.normal(0, 0.12, 2) * size
        coordinates = np.moveaxis(sources + centre, 2, 0)
        channels = [
            ndimage.map_coordinates(channel, coordinates, order=1, mode="mirror")
            for channel in np.moveaxis(pixels, 2, 0)
        ]
        scene_name = f"scenes/{number}.jpg"
        save_image(apply_camera(Image.fromarray(np.dstack(channels)), rng), directory / scene_name)
        half_size = abs(np.linalg.inv(matrix)) @ size / 2
        moved_box = np.concatenate([(centre - half_size)[::-1], (centre + half_size)[::-1]])
        rows.append(make_row(scene_name, cue, moved_box))
        if number:
            rows.append(make_row(f"scenes/{number - 1}.jpg", cue))
    write_table(directory, rows)


def write_coil_poses(
    directory: Path, data: Path, names: list[str], rng: np.random.Generator, *, grey: bool
) -> None:
    """Each object has its own scale, from 0.6 to 1.7, and is rotated by up to 40 degrees."""
    coil, backgrounds, rows = load_coil(data), load_photographs(data), []
    write_views(coil.sequences(names, grey=grey), directory / "views")
    (directory / "scenes").mkdir()
    for number in range(25):
        views = {}
        for name, frame in coil.sample_test_views(rng.permutation(names)[:4].tolist(), rng).items():
            image = frame.left.rescale(np.exp(rng.uniform(np.log(0.6), np.log(1.7))))
            layers = np.dstack([image.pixels, image.coverage])
            layers = ndimage.rotate(layers, rng.uniform(-40, 40), order=1)
            (extent,) = ndimage.find_objects((layers[..., -1] > 0.1).view(np.uint8))
            views[name] = Frame(Picture(layers[extent][..., :-1], layers[extent][..., -1]))
        background = fit_background(backgrounds[number % len(backgrounds)], (480, 640))
        scene = compose_scene(views, background, rng, scales=(1, 1))
        image, scene_name = scene.frame.left, f"scenes/{number}.png"
        write_png(image.to_grey() if grey else image, directory / scene_name)
        for name in names:
            box = None
            if name in scene.masks:
                points = np.argwhere(scene.masks[name])[:, ::-1]
                box = np.concatenate([points.min(axis=0), points.max(axis=0)])
            rows.append(make_row(scene_name, {"target": name}, box))
    write_table(directory, rows)


def write_unknown_scenes(directory: Path, views: Path, photographs: list[Path]) -> None:
    """Seek every object of `views` in photographs that show none of them."""
    directory.mkdir(parents=True)
    (directory / "views").symlink_to(views.resolve())
    names = sorted(path.name for path in views.iterdir())
    rows = [make_row(str(path.resolve()), {"target": n}) for path in photographs for n in names]
    write_table(directory, [dict.fromkeys(BOX_COLUMNS) | row for row in rows])


def main(data: Path, out: Path, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    images = read_voc(data, "test" if seed % 2 else "trainval")
    images = [images[index] for index in rng.permutation(len(images))]
    photographs = [image.path for image in images]
    write_shelves(out / "shelves", photographs, rng)
    write_crops(out / "crops", images, rng)
    names = rng.permutation(load_coil(data).objects[seed % 2 :: 2]).tolist()
    write_coil_poses(out / "coil-poses", data, names[:10], rng, grey=False)
    write_coil_poses(out / "coil-poses-grey", data, names[10:], rng, grey=True)
    for name in ("lmo", "ycbv"):
        write_unknown_scenes(
            out / f"no-{name}", data / "photographs" / name / "views", photographs[:50:2]
        )
    for index, name in enumerate(("coil-poses", "coil-poses-grey")):
        write_unknown_scenes(out / f"no-{name}", out / name / "views", photographs[index:50:2])


if __name__ == "__main__":
    typer.run(main)
