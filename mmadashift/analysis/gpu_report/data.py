"""The demo's shapes as boxes, as masks and as class folders, so that no data set is needed."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from ...datasets.shapes import write_shapes
from ...files import replacing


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


def _save(image: Image.Image, path: Path) -> None:
    with replacing(path) as partial:
        image.save(partial, "png")
