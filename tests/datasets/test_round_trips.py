"""Generated data sets are written in each format, and must be read back as they were."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image

from mmadashift import ClassificationFolder, DetectionFolder, SegmentationFolder
from mmadashift.datasets.summary import summarise_data

from .exports import save_own_image, write

WORDS = st.sampled_from(["train", "val", "test", "valid", "training_set", "a", "b c", "é"])
FOLDERS = st.lists(WORDS, max_size=2).map(lambda parts: "".join(f"{each}/" for each in parts))
NAMES = st.builds(str.__add__, FOLDERS, st.sampled_from(["1", "2", "x.y", "train", "val_3"]))


@st.composite
def data_sets(draw):
    """The classes, and for each split each image's label by its path without the suffix."""
    classes = draw(st.lists(WORDS, min_size=2, max_size=3, unique=True))
    splits = {}
    for split in ["train", "val", *["test"] * draw(st.booleans())]:
        names = draw(st.lists(NAMES, min_size=len(classes), max_size=5, unique=True))
        splits[split] = {name: at % len(classes) for at, name in enumerate(names)}
    return classes, splits


def images_in(splits, pattern):
    """Writes them, and yields each split, name, label and file."""
    for split, labels in splits.items():
        for name, label in labels.items():
            save_own_image(file := Path(pattern(split, name, label)))
            yield split, name, label, file


def as_coco(root, classes, splits, images="images/{}", file="annotations/instances_{}.json"):
    found = list(images_in(splits, lambda s, n, _: root / images.format(s) / f"{n}.png"))
    for split, labels in splits.items():
        content = dict(
            categories=[dict(id=at + 1, name=name) for at, name in enumerate(classes)],
            images=[dict(id=n, file_name=f"{n}.png", width=16, height=8) for n in labels],
            annotations=[
                dict(image_id=n, category_id=label + 1, bbox=[4, 2, 8, 4])
                for n, label in labels.items()
            ],
        )
        write(root / file.format(split), json.dumps(content))
    return found


def as_roboflow(root, classes, splits):
    return as_coco(root, classes, splits, "{}", "{}/_annotations.coco.json")


def as_ultralytics(root, classes, splits, suffix=""):
    found = list(images_in(splits, lambda s, n, _: root / f"images/{s}/{n}.png"))
    for split, name, label, _ in found:
        write(root / f"labels/{split}/{name}.txt", f"{label} .5 .5 .5 .5")
    places = {split: f"{split}.txt" if suffix else f"images/{split}" for split in splits}
    write(root / "data.yaml", json.dumps(dict(places, names=classes), ensure_ascii=False))
    return found


def as_ultralytics_lists(root, classes, splits):
    for split, labels in splits.items():
        write(root / f"{split}.txt", "".join(f"./images/{split}/{n}.png\n" for n in labels))
    return as_ultralytics(root, classes, splits, ".txt")


def as_darknet(root, classes, splits):
    found = list(images_in(splits, lambda s, n, _: root / f"obj_{s}_data/{n}.png"))
    for _, _, label, file in found:
        write(file.with_suffix(".txt"), f"{label} .5 .5 .5 .5")
    for split, labels in splits.items():
        write(root / f"{split}.txt", "".join(f"data/obj_{split}_data/{n}.png\n" for n in labels))
    write(root / "obj.names", "\n".join(classes))
    lists = "".join(f"{split} = data/{split}.txt\n" for split in splits)
    write(root / "obj.data", f"classes = {len(classes)}\n{lists}names = data/obj.names\n")
    return found


def write_xml(path, name):
    corners = "<xmin>5</xmin><ymin>3</ymin><xmax>12</xmax><ymax>6</ymax>"
    box = f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>"
    write(path, f"<annotation>{box}</annotation>")


def in_voc_layout(root, splits, task):
    """The splits share one folder, so a name's last digit keeps them apart."""
    splits = {
        split: {f"{name}{at}": label for name, label in labels.items()}
        for at, (split, labels) in enumerate(splits.items())
    }
    for split, labels in splits.items():
        write(root / f"ImageSets/{task}/{split}.txt", "\n".join(labels))
    return list(images_in(splits, lambda s, n, _: root / f"JPEGImages/{n}.png"))


def as_voc(root, classes, splits):
    for _, name, label, _ in (found := in_voc_layout(root, splits, "Main")):
        write_xml(root / f"Annotations/{name}.xml", classes[label])
    return found


def as_labelimg(root, classes, splits):
    found = list(images_in(splits, lambda s, n, _: root / f"{s}/{n}.png"))
    for _, _, label, file in found:
        write_xml(file.with_suffix(".xml"), classes[label])
    return found


def as_class_folders(root, classes, splits):
    return list(images_in(splits, lambda s, n, label: root / f"{s}/{classes[label]}/{n}.png"))


def with_masks(root, classes, found, pattern):
    write(root / "classes.txt", "\n".join(classes))
    for split, name, label, _ in found:
        (path := root / pattern.format(s=split, n=name)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 16), label, np.uint8)).save(path)
    return found


def as_masks_by_split(root, classes, splits):
    found = list(images_in(splits, lambda s, n, _: root / f"{s}/images/{n}.png"))
    return with_masks(root, classes, found, "{s}/masks/{n}.png")


def as_masks_by_kind(root, classes, splits):
    found = list(images_in(splits, lambda s, n, _: root / f"img_dir/{s}/{n}.png"))
    return with_masks(root, classes, found, "ann_dir/{s}/{n}.png")


def as_voc_masks(root, classes, splits):
    found = in_voc_layout(root, splits, "Segmentation")
    return with_masks(root, classes, found, "SegmentationClass/{n}.png")


def label_of(item):
    if "instances" in item:
        (found,) = item["instances"]
        assert found["bbox"] == [4, 2, 12, 6]
        return found["bbox_label"]
    if "gt_label" in item:
        return item["gt_label"]
    return item["mask_code"][0][Image.open(item["seg_map_path"]).getpixel((0, 0))]


BOXES = [
    as_coco,
    as_roboflow,
    as_ultralytics,
    as_ultralytics_lists,
    as_darknet,
    as_voc,
    as_labelimg,
]
MASKS = [as_masks_by_split, as_masks_by_kind, as_voc_masks]
READERS = {
    **dict.fromkeys(BOXES, DetectionFolder),
    **dict.fromkeys(MASKS, SegmentationFolder),
    as_class_folders: ClassificationFolder,
}


@pytest.mark.parametrize("writer", READERS)
@given(data_sets())
def test_images_labels_and_splits_come_back(writer, drawn):
    classes, splits = drawn
    with tempfile.TemporaryDirectory() as root:
        written = writer(Path(root), classes, splits)
        datasets = {split: READERS[writer](root, split) for split in splits}
        summary = summarise_data(datasets, {}, "")
        for split, data in datasets.items():
            items, names = map(data.get_data_info, range(len(data))), data.metainfo["classes"]
            assert sorted((each["img_path"], names[label_of(each)]) for each in items) == sorted(
                (str(file), classes[label]) for own, _, label, file in written if own == split
            )
    has_order = writer not in (as_voc, as_labelimg, as_class_folders)
    assert names == (classes if has_order else sorted(classes))
    (account,) = re.findall(rf"has {len(written)} image files: (.*)\.", summary)
    assert {*account.split(", ")} == {f"{len(each)} in {split}" for split, each in splits.items()}
