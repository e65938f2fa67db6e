"""Folders as labelling tools leave them, and the faults that must not pass."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmadashift import ClassificationFolder, DetectionFolder, SegmentationFolder
from mmadashift.datasets.summary import summarise_data
from mmadashift.errors import InputError

from .exports import save_own_image, write
from .test_class_layouts import write_colours
from .test_mask_layouts import LABELS, NAMES, loaded, write_pairs
from .test_round_trips import as_coco, as_ultralytics, as_voc, as_voc_masks, write_xml

ROOT, CLASSES = Path("data"), ["person", "cat"]
SPLITS = dict(train={"f0": 0, "f1": 1, "f2": 0}, val={"f0": 1, "f3": 0})
BOX = [4, 2, 12, 6]


def boxes(split, root=ROOT):
    """By each image's path in the folder."""
    data = DetectionFolder(str(root), split)
    return {
        Path(item["img_path"]).resolve().relative_to(ROOT.resolve()).as_posix(): [
            (data.metainfo["classes"][i["bbox_label"]], i["bbox"]) for i in item["instances"]
        ]
        for item in map(data.get_data_info, range(len(data)))
    }


def summary(kind=DetectionFolder):
    return summarise_data({split: kind("data", split) for split in ("train", "val")}, {}, "")


def edit_json(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    "folders",
    [
        ("training_set", "validation_set"),
        ("Train Data", "Val Data"),
        ("seg_train/seg_train", "seg_val/seg_val"),
        ("ants_train", "ants_val"),
    ],
)
def test_a_split_is_known_by_a_longer_name(folders):
    for count, folder in enumerate(folders, start=1):
        write_colours(f"data/{folder}", count, ["red", "blue"])
    train, val = (ClassificationFolder("data", split) for split in ("train", "val"))
    assert (train.CLASSES, len(train), len(val)) == (["blue", "red"], 2, 4)


@pytest.mark.parametrize("missing", [["B/4"], ["B/4", "B/5"]])
def test_a_missing_image_never_gives_way_to_another_of_its_name(missing):
    as_coco(ROOT, CLASSES, dict(train={"A/4": 0, "A/5": 0, "B/4": 1, "B/5": 1}))
    for name in missing:
        (ROOT / f"images/train/{name}.png").unlink()
    with pytest.raises(InputError, match=r"do not exist: B/4\.png"):
        boxes("train")


def test_a_list_gives_the_file_that_it_names():
    as_ultralytics(ROOT, CLASSES, SPLITS)
    write(ROOT / "train.txt", "./images/val/f0.png\n./images/train/f0.png\n")
    write(ROOT / "data.yaml", f"train: train.txt\nval: [images/val/f3.png]\nnames: {CLASSES}")
    expected = {"images/val/f0.png": [("cat", BOX)], "images/train/f0.png": [("person", BOX)]}
    assert (boxes("train"), list(boxes("val"))) == (expected, ["images/val/f3.png"])
    assert "has 5 image files: 2 in train, 1 in val, 2 left out" in summary()
    assert "2 image files are in no split of data.yaml" in summary()
    assert "has 5 files of labels: 2 in train, 1 in val, 2 left out" in summary()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("data.yaml", "Train: images/train\nValidation: images/val"),
        ("data.yaml", "path: ../datasets/mine\ntrain: images/train\nval: images/val\ntest:"),
        ("data.yaml", "path: C:\\Users\\a\ntrain: images\\train\nval: images\\val"),
        ("data.yaml", "train: /content/mine/images/train/\nval: /content/mine/images/val/"),
        ("cfg/mine.yml", "path: ..\ntrain: [images/train]\nval: images/val"),
    ],
)
def test_a_declaration_is_followed_as_ultralytics_or_cvat_wrote_it(file, text):
    as_ultralytics(ROOT, CLASSES, SPLITS)
    expected = [boxes(split) for split in SPLITS]
    (ROOT / "data.yaml").unlink()
    (ROOT / "labels/val/f0.txt").rename(ROOT / "labels/val/f0.TXT")
    write(ROOT / file, f"{text}\nnames:\n  1: cat\n  0: person\n")
    for root in (ROOT, ROOT / file):
        assert [boxes(split, root) for split in SPLITS] == expected
        assert DetectionFolder(str(root)).metainfo["classes"] == CLASSES


def test_a_declared_split_must_exist():
    as_ultralytics(ROOT, CLASSES, SPLITS)
    shutil.rmtree(ROOT / "images/val")
    with pytest.raises(InputError, match="val: images/val, where there is no image"):
        boxes("train")


@pytest.mark.parametrize(
    ("settings", "extra", "message"),
    [
        ("kpt_shape: [4, 2]", ".1 .1 .9 .1 .9 .9 .1 .9", None),
        ("kpt_shape: [2, 3]", ".1 .1 2 .9 .9 0", None),
        ("", "17", None),
        ("kpt_shape: [4, 2]", ".1 .1", "8 values of kpt_shape"),
        ("", ".1 .1 2 .9 .9 0", "key points"),
        ("", ".93 17", "a confidence and a track id"),
        ("", ".93 1", "a confidence and a track id"),
    ],
)
def test_a_row_gives_its_box_or_is_refused_by_name(settings, extra, message):
    for split, name, _, _ in as_ultralytics(ROOT, CLASSES, SPLITS):
        write(ROOT / f"labels/{split}/{name}.txt", f"1 .5 .5 .5 .5 {extra}")
    write(ROOT / "data.yaml", f"train: images/train\nval: images/val\nnc: 2\n{settings}")
    if message:
        with pytest.raises(InputError, match=message):
            boxes("val")
    else:
        assert list(boxes("val").values()) == [[("class_1", BOX)]] * 2


def test_label_studios_numbers_are_those_of_its_notes():
    for index in range(4):
        save_own_image(ROOT / f"images/{index}.png")
        write(ROOT / f"labels/{index}.txt", "0 .5 .5 .5 .5")
    write(ROOT / "classes.txt", "cat\ndog")
    categories = [dict(id=1, name="cat"), dict(id=0, name="dog")]
    write(ROOT / "notes.json", json.dumps(dict(categories=categories)))
    assert list(boxes("val").values()) == [[("dog", BOX)]]


def test_labelimg_keeps_everything_in_one_folder():
    for index in range(6):
        save_own_image(ROOT / f"{index}.jpg")
    for index in range(5):
        write(ROOT / f"{index}.txt", "1 .5 .5 .5 .5")
    write(ROOT / "classes.txt", "\n".join(CLASSES))
    assert list(boxes("val").values()) == [[("cat", BOX)]]
    assert "6 image files: 4 in train, 1 in val, 1 left out" in summary()
    assert "1 image files have no labels: 5.jpg" in summary()


@pytest.mark.parametrize(
    ("extra", "crowds"), [({}, 1), (dict(attributes=dict(occluded=False)), 0)], ids=["coco", "cvat"]
)
def test_a_brush_mask_is_an_object_and_a_crowd_is_not(extra, crowds):
    as_coco(ROOT, CLASSES, SPLITS)
    painted = dict(extra, iscrowd=1, segmentation=dict(counts=[34, 60, 34], size=[8, 16]))
    edit_json(
        ROOT / "annotations/instances_train.json", lambda c: c["annotations"][0].update(painted)
    )
    assert DetectionFolder("data").get_data_info(0)["instances"][0]["ignore_flag"] == crowds


def test_pascal_vocs_own_layout_serves_both_tasks():
    splits = dict(train={"a": 0, "b": 1, "c": 0, "d": 1}, test={"e": 0})
    for writer in (as_voc, as_voc_masks):
        writer(ROOT, CLASSES, splits)
    shutil.copytree(ROOT / "SegmentationClass", ROOT / "SegmentationObject")
    for task in ("Main", "Segmentation"):
        (ROOT / f"ImageSets/{task}/train.txt").rename(ROOT / f"ImageSets/{task}/trainval.txt")
    write(ROOT / "ImageSets/Main/cat_train.txt", "a0 -1\nb0  1")
    for kind in (DetectionFolder, SegmentationFolder):
        assert [len(kind("data", split)) for split in ("train", "val", "test")] == [2, 2, 1]


@pytest.mark.parametrize("masks", ["SegmentationClass", "SegmentationClassPNG"])
def test_labelmes_previews_are_neither_images_nor_masks(masks):
    write_pairs(LABELS, "JPEGImages/{}.jpg", f"{masks}/{{}}.png")
    write(ROOT / "class_names.txt", "\n".join(["_background_", *CLASSES]))
    for stem in "abcde":
        write(ROOT / f"SegmentationClass/{stem}.npy", "")
        write_xml(ROOT / f"Annotations/{stem}.xml", "cat")
        for previews in ("SegmentationClassVisualization", "AnnotationsVisualization"):
            save_own_image(ROOT / f"{previews}/{stem}.jpg")
    np.testing.assert_array_equal(loaded()[1], LABELS)
    assert "15 image files: 4 in train, 1 in val, 10 left out" in summary(SegmentationFolder)
    assert [Path(each).parent.name for each in boxes("val")] == ["JPEGImages"]
    assert DetectionFolder("data").metainfo["classes"] == CLASSES


def test_a_frame_without_a_mask_is_left_out_and_counted():
    write_pairs(LABELS, "JPEGImages/{}.jpg", "SegmentationClass/{}.png")
    save_own_image(ROOT / "JPEGImages/f.jpg")
    write(ROOT / "ImageSets/Segmentation/train.txt", "\n".join("abcdef"))
    assert "1 image files have no mask: JPEGImages/f.jpg" in summary(SegmentationFolder)


def write_discs(values, quality, suffix):
    rows, columns = np.mgrid[:96, :128]
    mask = np.uint8(values)[(np.hypot(rows - 45, columns - 50) < 29) + 2 * (columns > 110)]
    for stem in "abcde":
        save_own_image(ROOT / f"images/{stem}.png", (128, 96))
        (ROOT / "masks").mkdir(exist_ok=True)
        Image.fromarray(mask).save("mask.jpg", quality=quality)
        Image.open("mask.jpg").save(ROOT / f"masks/{stem}{suffix}", quality=quality)
    return mask


@pytest.mark.parametrize("quality", [50, 75, 100])
def test_black_and_white_jpeg_masks_have_two_classes(quality):
    mask = write_discs([0, 255, 0], quality, ".jpg")
    classes, labels = loaded()
    assert classes == ["background", "object"]
    np.testing.assert_array_equal(labels, mask == 255)


@pytest.mark.parametrize(
    ("values", "suffix"),
    [([0, 128, 255], ".jpg"), ([0, 1, 2], ".jpg"), ([0, 40, 0], ".jpg"), ([0, 255, 0], ".png")],
)
def test_other_masks_that_were_jpeg_are_refused(values, suffix):
    write_discs(values, 95, suffix)
    with pytest.raises(InputError, match="JPEG"):
        loaded()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("classes.csv", "name,pixels\nsky,5\nold road,9\ncar,2\nTotal,16"),
        ("classes.csv", "id,name,share\n0,sky,.5\n1,old road,.3\n2,car,.2\n,Total,1"),
        ("classes.csv", "id;name\n0;sky\n1;old road\n2;car\nTotal;3"),
        ("classes.csv", "id,name\n0,sky\n1,old road\n2,car\n3,TOTAL"),
        ("classes.txt", "sky\nold road\ncar\nTotal"),
    ],
)
def test_a_tables_total_is_no_class(file, text):
    write_pairs(LABELS)
    write(ROOT / file, text)
    assert loaded()[0] == NAMES


def test_a_receipts_total_is_a_class():
    write_pairs(LABELS)
    write(ROOT / "classes.csv", "id,name\n0,paper\n1,date\n2,total")
    assert loaded()[0] == ["paper", "date", "total"]
