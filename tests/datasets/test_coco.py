import json
from pathlib import Path

import pytest
import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import CocoMetric
from PIL import Image

from mmadashift import CheckedCocoDataset, CheckedCocoMetric
from mmadashift.datasets.shapes import write_shapes
from mmadashift.errors import InputError

from ..tiny import CONFIGS, run

CLASSES = ("disc", "square", "triangle")
TRAIN, VAL = (Path(f"data/annotations/instances_{split}2017.json") for split in ("train", "val"))


@pytest.fixture(autouse=True)
def shapes(isolated):
    write_shapes(Path("data"), 6, 6)


def edit(change, path=TRAIN):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def dataset(classes=CLASSES, kind=CheckedCocoDataset, **options):
    files = dict(ann_file=str(TRAIN), data_prefix=dict(img="data/train2017"))
    return kind(metainfo=dict(classes=classes), **files, **options)


def boxes(data):
    items = [data.get_data_info(index) for index in range(len(data))]
    names = data.metainfo["classes"]
    return [[(names[i["bbox_label"]], i["bbox"]) for i in item["instances"]] for item in items]


def score(data, kind=CheckedCocoMetric, keep=lambda name: True):
    """Score the data set's own boxes as predictions."""
    metric = kind(ann_file=str(TRAIN), classwise=True)
    metric.dataset_meta = data.metainfo
    for index in range(len(data)):
        item = data.get_data_info(index)
        found = [i for i in item["instances"] if keep(data.metainfo["classes"][i["bbox_label"]])]
        predicted = dict(
            bboxes=torch.tensor([i["bbox"] for i in found]).view(-1, 4).float(),
            labels=torch.tensor([i["bbox_label"] for i in found]).long(),
            scores=torch.ones(len(found)),
        )
        metric.process(
            {}, [dict(img_id=item["img_id"], ori_shape=(1, 1), pred_instances=predicted)]
        )
    return metric.evaluate(len(data))


def test_a_clean_file_reads_and_scores_as_in_mmdet():
    ours, stock = dataset(), dataset(kind=CocoDataset)
    assert [ours.get_data_info(i) for i in range(6)] == [stock.get_data_info(i) for i in range(6)]
    assert score(ours, keep="disc".__ne__) == score(stock, CocoMetric, keep="disc".__ne__)


def as_tools_write_it(content):
    new_ids = dict(zip([each["id"] for each in content["categories"]], [90, 0, 7], strict=True))
    content["categories"] = [
        dict(id=new_ids[c["id"]], name=c["name"] + " ") for c in content["categories"]
    ]
    content.pop("info", None)
    for annotation in content["annotations"]:
        annotation.update(id=0, category_id=new_ids[annotation["category_id"]])
        del annotation["area"], annotation["iscrowd"]
    first = content["annotations"][0]
    content["annotations"] += [dict(first, bbox=box) for box in ([5, 5, 0, 9], [900, 9, 20, 20])]


@pytest.mark.parametrize("classes", [CLASSES, CLASSES[::-1], ("star", *CLASSES)])
def test_ids_order_and_untidy_files_change_nothing(classes):
    expected = boxes(dataset(kind=CocoDataset))
    edit(as_tools_write_it)
    untidy = json.dumps(json.loads(TRAIN.read_text()), indent=1).replace("\n", "  \r\n\r\n")
    TRAIN.write_bytes(untidy.encode("utf-8-sig"))
    assert boxes(dataset(classes)) == expected
    scores = score(dataset(classes), keep="disc".__ne__)
    assert [scores[f"coco/{name}_precision"] for name in CLASSES] == [0, 1, 1]


def test_a_box_over_the_edge_is_cut():
    edit(lambda content: content["annotations"][0].update(bbox=[-10, 4, 30, 999]))
    height = json.loads(TRAIN.read_text())["images"][0]["height"]
    assert boxes(dataset())[0][0][1] == [0, 4, 20, height]


def test_no_detections_score_zero():
    assert score(dataset(), keep=lambda name: False)["coco/bbox_mAP"] == 0


def test_a_misspelt_class_lists_both_sets():
    message = (
        r"no class 'sqare'.*mean 'square'.*\n.*disc, sqare, triangle\n.*disc, square, triangle"
    )
    with pytest.raises(InputError, match=message):
        dataset(("disc", "sqare", "triangle"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["images"].clear(), "lists no images"),
        (lambda c: c["annotations"].clear(), "has no box"),
        (lambda c: c["images"][1].update(file_name="gone.png"), "do not exist.*gone.png"),
        (lambda c: c["images"][1].update(width=500), r"is \d+×\d+, but .* is for 500×"),
        (lambda c: c["images"][1].pop("height"), "an entry lacks 'height'"),
        (lambda c: c["images"].append(c["images"][0]), "image id .* more than once"),
        (lambda c: c["categories"][1].update(name="disc"), "category name 'disc' more than once"),
        (lambda c: c["categories"][1].update(name=None), "has no name"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, "wide", 4]), "not four numbers"),
        (lambda c: c["annotations"][0].update(category_id=55), "category_id 55"),
        (lambda c: c["annotations"][0].update(image_id=55), "image_id 55"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3]), "not four numbers"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3, float("nan")]), "not four numbers"),
    ],
)
def test_faults_name_the_file_and_the_cause(change, message):
    edit(change)
    with pytest.raises(InputError, match=message) as error:
        dataset()
    assert TRAIN.name in str(error.value)


def test_a_cut_file_is_named():
    TRAIN.write_text(TRAIN.read_text()[:200])
    with pytest.raises(InputError, match=r"train2017\.json is not valid JSON"):
        dataset()


def test_an_exif_rotation_must_agree_with_the_annotations():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (60, 40)).save("data/train2017/turned.jpg", exif=exif)
    edit(lambda content: content["images"][0].update(file_name="turned.jpg", width=60, height=40))
    with pytest.raises(InputError, match=r"turned\.jpg is 40×60.*EXIF"):
        dataset()
    edit(lambda content: content["images"][0].update(width=40, height=60))
    assert dataset(pipeline=[dict(type="LoadImageFromFile")], test_mode=True)[0]["img"].shape[
        :2
    ] == (60, 40)


def write_config(project, extra=""):
    """The tiny detector, with COCO's classes and their number left as they are inherited."""
    lines = project.config.read_text().replace("num_classes=3, ", "").splitlines()
    kept = [line for line in lines if "metainfo" not in line and not line.startswith("for ")]
    assert str(CONFIGS) in kept[0]
    Path("config.py").write_text("\n".join([*kept, extra]))


def test_data_root_brings_the_classes_to_train_resume_test_and_predict(projects):
    write_config(projects["retinanet"], "train_dataloader['dataset']['filter_cfg'] = None")
    for path in (TRAIN, VAL):
        edit(as_tools_write_it, path)
        # An image with no objects.
        edit(lambda c: c["images"].append(dict(c["images"][0], id=999)), path)
    data = ["--data-root", "data", "--work-dir", "work"]
    assert run("train", "config.py", *data, "--cfg-options", "train_cfg.max_epochs=1") == 0
    assert run("train", "config.py", *data, "--resume") == 0
    checkpoint = torch.load("work/epoch_2.pth")
    assert checkpoint["meta"]["dataset_meta"]["classes"] == ("square", "triangle", "disc")
    assert checkpoint["state_dict"]["bbox_head.retina_cls.bias"].shape == (9 * 3,)
    assert run("test", "config.py", "work/epoch_2.pth", *data) == 0
    assert run("predict", "config.py", "work/epoch_2.pth", "data/val2017") == 0
    result = json.loads(next(Path("predictions").glob("*.json")).read_text())
    assert set() < {found["name"] for found in result["detections"]} <= set(CLASSES)


def test_named_classes_need_their_number(projects, capsys):
    write_config(
        projects["retinanet"], "train_dataloader['dataset']['metainfo'] = dict(classes=['disc'])"
    )
    assert run("train", "config.py", "--data-root", "data") == 1
    assert "--cfg-options model.bbox_head.num_classes=1" in capsys.readouterr().err


def test_a_checkpoint_refuses_its_classes_in_another_order(projects, capsys):
    project = projects["retinanet"]
    reordered = "train_dataloader.dataset.metainfo.classes=[square,disc,triangle]"
    assert project.test(project.checkpoint, "--cfg-options", reordered) == 1
    assert "another order: disc, square, triangle" in capsys.readouterr().err
