"""The same boxes, as five labelling tools export them."""

import json
import shutil
import zlib
from pathlib import Path

from PIL import Image

from mmadashift.datasets.shapes import write_shapes

NAMES = ["triangle", "disc", "square"]


def scenes(train=8, val=3):
    """For each split: each image's file, and its (name, box) pairs."""
    if not Path("source").exists():
        write_shapes(Path("source"), train, val)
    found = {}
    for split in ("train", "val"):
        content = json.loads(Path(f"source/annotations/instances_{split}2017.json").read_text())
        names = {each["id"]: each["name"] for each in content["categories"]}
        found[split] = [
            (
                Path(f"source/{split}2017", image["file_name"]),
                [
                    (names[a["category_id"]], a["bbox"])
                    for a in content["annotations"]
                    if a["image_id"] == image["id"]
                ],
            )
            for image in content["images"]
        ]
    return found


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def save_own_image(path, size=(16, 8), colour="black"):
    """One pixel tells it from the image at any other path."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    mark = zlib.crc32(str(path).encode())
    image = Image.new("RGB", size, colour)
    image.putpixel((0, 0), tuple(mark.to_bytes(4, "big")[:3]))
    image.save(path, quality=100)


def copy_image(image, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(image, folder)


def coco_text(images, prefix="", parent=None):
    categories = [
        dict(id=i + 1, name=name, supercategory=parent or "") for i, name in enumerate(NAMES)
    ]
    categories += [dict(id=0, name=parent, supercategory="none")] * bool(parent)
    entries = [
        dict(id=i, file_name=prefix + f.name, width=128, height=128)
        for i, (f, _) in enumerate(images)
    ]
    objects = [
        dict(id=0, image_id=i, category_id=NAMES.index(name) + 1, bbox=box, segmentation=[])
        for i, (_, boxes) in enumerate(images)
        for name, box in boxes
    ]
    return json.dumps(dict(images=entries[::-1], categories=categories, annotations=objects))


def roboflow(root, splits):
    for split, images in splits.items():
        folder = root / split.replace("val", "valid")
        write(folder / "_annotations.coco.json", coco_text(images, parent="disc"))
        for image, _ in images:
            copy_image(image, folder)


def cvat(root, splits):
    for split, images in splits.items():
        name = "default" if len(splits) == 1 else dict(train="Train", val="Validation")[split]
        write(root / f"annotations/instances_{name}.json", coco_text(images))
        for image, _ in images:
            copy_image(image, root / "images" / name)


def label_studio(root, splits):
    for split, images in splits.items():
        folder = root if len(splits) == 1 else root / split
        write(folder / "result.json", coco_text(images, prefix="..\\media\\upload\\1\\"))
        for image, _ in images:
            copy_image(image, folder / "images")


def voc(root, splits):
    for split, images in splits.items():
        folder = root if len(splits) == 1 else root / split
        for image, boxes in images:
            objects = "".join(
                f"<object><name>{name}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
                f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
                for name, (x, y, w, h) in boxes
            )
            size = "<size><width>128</width><height>128</height></size>"
            write(
                folder / f"Annotations/{image.stem}.xml",
                f"<annotation>{size}{objects}</annotation>",
            )
            copy_image(image, folder / "JPEGImages")


def yolo(root, splits):
    places = "".join(f"{split}: ../{split}/images\n" for split in splits)
    write(root / "data.yaml", f"path: /elsewhere\n{places}nc: 3\nnames: {NAMES}\n")
    for split, images in splits.items():
        for image, boxes in images:
            rows = [
                [NAMES.index(name), *(f"{v / 128:.6f}" for v in (x + w / 2, y + h / 2, w, h))]
                for name, (x, y, w, h) in boxes
            ]
            text = "".join(" ".join(map(str, row)) + "\n" for row in rows)
            write(root / f"{split}/labels/{image.stem}.txt", text)
            copy_image(image, root / split / "images")


WRITERS = [roboflow, cvat, label_studio, voc, yolo]


def export(writer, has_validation=True):
    root, splits = Path(writer.__name__), scenes()
    writer(root, splits if has_validation else dict(train=splits["train"]))
    return root
