import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from mmadashift import DetectionFolder, FolderCocoMetric
from mmadashift.datasets.summary import summarise_data
from mmadashift.errors import InputError

from .exports import NAMES, WRITERS, coco_text, cvat, export, roboflow, scenes, voc, write, yolo


def samples(root, split, **options):
    data = DetectionFolder(str(root), split, **options)
    items, names = map(data.get_data_info, range(len(data))), data.metainfo["classes"]
    return [
        (
            Path(item["img_path"]).read_bytes(),
            [(names[i["bbox_label"]], i["bbox"]) for i in item["instances"]],
        )
        for item in items
    ]


def score(root, keep=lambda name: True):
    data, metric = DetectionFolder(str(root), "val"), FolderCocoMetric(str(root))
    metric.dataset_meta = data.metainfo
    for item in map(data.get_data_info, range(len(data))):
        found = [i for i in item["instances"] if keep(data.metainfo["classes"][i["bbox_label"]])]
        predicted = dict(
            bboxes=torch.tensor([i["bbox"] for i in found]).view(-1, 4).float(),
            labels=torch.tensor([i["bbox_label"] for i in found]).long(),
            scores=torch.ones(len(found)),
        )
        metric.process(
            {}, [dict(img_id=item["img_id"], ori_shape=(1, 1), pred_instances=predicted)]
        )
    return metric.evaluate(len(data))["coco/bbox_mAP"]


@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_gives_the_boxes_that_were_drawn(writer):
    root = export(writer)
    for split, images in scenes().items():
        expected = [
            (file.read_bytes(), [(name, [x, y, x + w, y + h]) for name, (x, y, w, h) in boxes])
            for file, boxes in images
        ]
        assert samples(root, split) == expected
    # Pascal VOC has no order of its own.
    assert DetectionFolder(str(root)).metainfo["classes"] == (
        sorted(NAMES) if writer is voc else NAMES
    )
    assert (score(root), score(root, "disc".__ne__)) == (1, pytest.approx(2 / 3, abs=1e-3))


def test_every_format_holds_out_the_same_images():
    roots = [export(writer, has_validation=False) for writer in WRITERS]
    first, *others = ([samples(root, split) for split in ("train", "val")] for root in roots)
    assert others == [first] * 4
    assert [len(part) for part in first] == [5, 3]  # One of each class.
    assert len({image for part in first for image, _ in part}) == 8


def test_a_saved_split_holds_when_the_data_grows():
    root = export(cvat, has_validation=False)
    write("held.txt", "images/default/0003.png\n")
    ((image, _),) = samples(root, "val", held_out="held.txt")
    assert image == Path("source/train2017/0003.png").read_bytes()
    assert len(samples(root, "train", held_out="held.txt")) == 7


def test_validation_on_the_training_images_is_not_used():
    root = export(yolo, has_validation=False)
    write(
        root / "data.yaml", "train: train/images\nval: train/images\nnames: {0: no, 1: 007, 2: c}"
    )
    assert (len(samples(root, "train")), len(samples(root, "val"))) == (5, 3)
    assert DetectionFolder(str(root)).metainfo["classes"] == ["no", "007", "c"]


def test_vocs_lists_give_the_splits_and_zero_based_corners_are_noticed():
    root = export(voc, has_validation=False)
    write(root / "ImageSets/Main/train.txt", "0001\n0002\n")
    write(root / "ImageSets/Main/val.txt", "0003\r\n\r\n")
    box = "<bndbox><xmin>0</xmin><ymin>5</ymin><xmax>20</xmax><ymax>30</ymax></bndbox>"
    write(
        root / "Annotations/0003.xml",
        f"<annotation><object><name>disc</name>{box}</object></annotation>",
    )
    assert samples(root, "val")[0][1] == [("disc", [0, 5, 20, 30])]
    data = DetectionFolder(str(root))
    assert len(data) == 2
    assert "5 image files are in no list" in summarise_data(dict(train=data), {}, "boxes")


def test_perfect_boxes_score_one_among_150_in_an_image():
    grid = [("disc", [8 * (i % 15), 8 * (i // 15), 6, 6]) for i in range(150)]
    splits = {split: [(images[0][0], grid)] for split, images in scenes().items()}
    roboflow(Path("crowd"), splits)
    assert score("crowd") == 1


def edit_coco(root, change, split="train"):
    path = root / split / "_annotations.coco.json"
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_fields_of_any_type_read_as_clean_ones():
    def vary(content):
        content["images"][0].update(width="128", height=128.0, id="7")
        content["images"][1]["id"] = "sixth"
        for index, each in enumerate(content["annotations"]):
            each["image_id"] = "sixth" if each["image_id"] == 6 else each["image_id"]
            each.update(iscrowd=["0", None, False, 0.0][index % 4], area=["12", None][index % 2])
            each.update(bbox=list(map(str, each["bbox"])), category_id=str(each["category_id"]))

    root = export(roboflow)
    expected = samples(root, "train")
    edit_coco(root, vary)
    assert samples(root, "train") == expected
    data = DetectionFolder(str(root))
    assert not any(i["ignore_flag"] for n in range(8) for i in data.get_data_info(n)["instances"])


def add_class(name):
    def change(content):
        content["categories"].append(dict(id=9, name=name))
        content["annotations"][0]["category_id"] = 9

    return change


def test_a_class_of_the_validation_alone_is_counted_unless_it_is_a_near_miss():
    root = export(roboflow)
    edit_coco(root, add_class("star"), "valid")
    assert any("ignored: star (1)" in note for note in DetectionFolder(str(root), "val").notes)
    edit_coco(root, lambda content: content["categories"][-1].update(name="Disc"), "valid")
    with pytest.raises(InputError, match=r"'Disc'.*'disc'"):
        DetectionFolder(str(root), "val")


@pytest.mark.parametrize(
    "outline", [[], None, [[]], [[1, 2, 3, 4]], [[1, 2, 3, 4, 5, 6, 7]], "x", {}]
)
def test_a_model_with_masks_needs_outlines(outline):
    root, masks = (
        export(roboflow),
        dict(pipeline=[dict(type="mmdet.LoadAnnotations", with_mask=True)]),
    )
    edit_coco(
        root, lambda c: [a.update(segmentation=[1, 2, 9, "2", 9, 9]) for a in c["annotations"]]
    )
    assert DetectionFolder(str(root), **masks).get_data_info(0)["instances"][0]["mask"] == [
        [1, 2, 9, 2, 9, 9]
    ]
    edit_coco(root, lambda content: content["annotations"][0].update(segmentation=outline))
    with pytest.raises(InputError, match="1 objects have no usable outline"):
        DetectionFolder(str(root), **masks)


def as_fractions(content):
    for each in content["annotations"]:
        each["bbox"] = [value / 128 for value in each["bbox"]]


BOMB = "a: &a [x, x]\nb: &b [*a, *a]\nnames: *b"
ENTITIES = '<!DOCTYPE a [<!ENTITY e SYSTEM "secret.txt">]><annotation>&e;</annotation>'
LABELS = "train/labels/0001.txt"


@pytest.mark.parametrize(
    ("writer", "change", "message"),
    [
        (roboflow, lambda root: edit_coco(root, as_fractions), "between 0 and 1"),
        (
            roboflow,
            lambda root: edit_coco(
                root, lambda c: [a.update(iscrowd="1") for a in c["annotations"]]
            ),
            "no box",
        ),
        (
            roboflow,
            lambda root: write(root / "train/more.json", coco_text([])),
            "Keep one for each split",
        ),
        (roboflow, lambda root: voc(root, scenes()), r"formats COCO \(.*\) and Pascal VOC"),
        (roboflow, lambda root: (root / "train/0008.png").unlink(), "do not exist: 0008.png"),
        (
            roboflow,
            lambda root: (root / "valid/0001.png").unlink(),
            r"valid/.* do not exist: 0001.png",
        ),
        (roboflow, lambda root: Image.new("RGB", (9, 9)).save(root / "train/0001.png"), "is 9×9"),
        (cvat, lambda root: shutil.rmtree(root / "annotations"), r"11 \.png.*Train/"),
        (
            voc,
            lambda root: write(root / "train/Annotations/0001.xml", ENTITIES),
            r"0001\.xml is not",
        ),
        (
            voc,
            lambda root: write(root / "train/Annotations/0001.xml", "<annotation>"),
            r"0001\.xml is not",
        ),
        (yolo, lambda root: write(root / "data.yaml", BOMB), "aliases"),
        (
            yolo,
            lambda root: write(root / "data.yaml", "names: !!python/object/apply:os.getcwd {a: b}"),
            "must be a list",
        ),
        (yolo, lambda root: write(root / "data.yaml", "nc: 2\nnames: [a, b, c]"), "nc: 2, but 3"),
        (yolo, lambda root: write(root / LABELS, "3 .5 .5 .1 .1"), "not among the 3 names"),
        (yolo, lambda root: write(root / LABELS, "0 50 50 10 10"), "is in pixels"),
        (yolo, lambda root: write(root / LABELS, "0 .5 .5 .1"), "not a class with a centre"),
        (yolo, lambda root: write(root / LABELS, "0 .5 .5 .1 .1 .9"), "ends in a confidence"),
        (yolo, lambda root: write(root / LABELS, "0 0,5 0,5 0,1 0,1"), "not a row of numbers"),
    ],
)
def test_faults_and_ambiguous_folders_are_named(writer, change, message):
    root = export(writer)
    change(root)
    with pytest.raises(InputError, match=message):
        DetectionFolder(str(root))
