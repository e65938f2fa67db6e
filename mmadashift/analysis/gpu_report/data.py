"""The demo's shapes as boxes, as masks and as class folders, so that no data set is needed."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from ...datasets.shapes import IMAGE_SIZE, write_shapes
from ...files import replacing

# Those of COCO at its widest, of CamVid and of ImageNet.
_PHOTO_SIZES = dict(boxes=(640, 384), masks=(480, 360), classes=(500, 375))


def write_data(root: Path, train_images: int) -> None:
    """Makes `boxes`, `masks` and `classes` in `root`."""
    write_shapes(root / "boxes", train_images, val_images=train_images // 10)
    for split in ("train", "val"):
        content = json.loads((root / f"boxes/annotations/instances_{split}2017.json").read_bytes())
        for entry in content["images"][:64]:
            name = entry["file_name"]
            image = Image.open(root / f"boxes/{split}2017" / name)
            mask = np.zeros((image.height, image.width), np.uint8)
            for box in (each for each in content["annotations"] if each["image_id"] == entry["id"]):
                left, top, width, height = map(round, box["bbox"])
                mask[top : top + height, left : left + width] = label = box["category_id"]
                crop = image.crop((left, top, left + width, top + height))
                _save(crop, root / f"classes/{split}/{label}/{box['id']}.png")
            _save(image, root / f"masks/images/{split}/{name}")
            _save(Image.fromarray(mask), root / f"masks/masks/{split}/{name}")


def write_photos(root: Path, copies: int) -> None:
    """From what `write_data` made, data with the sizes and formats of real sets, to time loops on.

    The masks and the classes have few images, so each is linked `copies` times.
    """
    for name, size in _PHOTO_SIZES.items():
        for source in (root / name).rglob("*.png"):
            place = root / "photos" / source.relative_to(root)
            is_mask = source.parent.parent.name == "masks"
            image = Image.open(source).resize(size, Image.Resampling.NEAREST)
            _save(image, first := place.with_suffix(".png" if is_mask else ".jpg"))
            for copy in range(1, copies if "train" in source.parent.parts[-2:] else 1):
                first.with_stem(f"{first.stem}-{copy}").hardlink_to(first)
    stretch = np.tile(np.divide(_PHOTO_SIZES["boxes"], IMAGE_SIZE), 2)
    for source in (root / "boxes/annotations").glob("*.json"):
        content = json.loads(source.read_bytes())
        for entry in content["images"]:
            entry["width"], entry["height"] = _PHOTO_SIZES["boxes"]
            entry["file_name"] = entry["file_name"].replace(".png", ".jpg")
        for box in content["annotations"]:
            box["bbox"] = (box["bbox"] * stretch).tolist()
        with replacing(root / "photos" / source.relative_to(root)) as partial:
            partial.write_text(json.dumps(content))


def _save(image: Image.Image, path: Path) -> None:
    with replacing(path) as partial:
        image.save(partial, "jpeg" if path.suffix == ".jpg" else "png")
