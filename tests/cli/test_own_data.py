"""The commands on a user's own folder, with no config of its own."""

import json
import re
from pathlib import Path

import mmengine
import numpy as np
import pytest
import torch
from mmdet.evaluation import CocoMetric
from mmengine.hooks import Hook
from PIL import Image

from mmadashift.datasets.stand_ins import tidy_class_options

from ..datasets.exports import NAMES, cvat, export, roboflow, scenes, write, yolo
from ..datasets.test_class_layouts import COLOURS, write_colours
from ..datasets.test_mask_layouts import LABELS, write_pairs
from ..engine.running import build_runner
from ..stock import WIDTHS, stock_config
from ..tiny import BACKBONE, assert_same_weights, run, weights_of

HEADS = dict(
    retinanet=dict(
        neck=dict(in_channels=WIDTHS, out_channels=8),
        bbox_head=dict(in_channels=8, feat_channels=8, stacked_convs=1),
        test_cfg=dict(score_thr=0.0),
    ),
    segmenter=dict(decode_head=dict(in_channels=WIDTHS, channels=8)),
    classifier=dict(head=dict(in_channels=128)),
)
SHORT = ["--epochs", 1, "--batch-size", 2, "--image-size", 64]


def recipe(name):
    """The shipped config with a narrow model and no starting weights."""
    model = dict(HEADS[name], backbone=dict(BACKBONE, init_cfg=None))
    loaders = "train_dataloader = val_dataloader = test_dataloader = dict(num_workers=0)"
    write(f"{name}.py", f"_base_ = 'mmadashift::{name}_adashift_b.py'\nmodel = {model}\n{loaders}")
    return f"{name}.py"


def folder_for(name):
    """Without a validation split. Returns it with its classes."""
    if name == "retinanet":
        return export(yolo, has_validation=False), NAMES
    if name == "segmenter":
        write_pairs(np.uint8(255) * (LABELS == 1))
        return Path("data"), ["background", "object"]
    write_colours("data")
    return Path("data"), sorted(COLOURS)


def train(config, root, *options, work_dir="work"):
    return run("train", config, "--data-root", root, "--work-dir", work_dir, *SHORT, *options)


def last_scores(pattern):
    scores = json.loads(next(Path().glob(pattern)).read_text().splitlines()[-1])
    return {name: value for name, value in scores.items() if re.search("mAP|IoU|top", name)}


@pytest.mark.parametrize("name", HEADS)
def test_one_command_trains_and_the_others_follow(name, capsys):
    config, (root, classes) = recipe(name), folder_for(name)
    before = sorted(root.rglob("*"))
    assert run("check-data", config, "--data-root", root) == 0
    printed = capsys.readouterr().out
    summary = printed[printed.index("Data: ") : printed.index("Drew")]
    assert all(f"| {each} " in summary for each in classes)
    assert "no validation split" in summary
    assert Image.open(f"work_dirs/check_data/{root.name}.png").width == 1600

    assert train(config, root, "--lr", 0.001, "--seed", 3) == 0
    log = capsys.readouterr().out
    assert summary in log
    assert "Learning rate: 0.001 for" in log
    meta = torch.load("work/epoch_1.pth")["meta"]
    assert (list(meta["dataset_meta"]["classes"]), meta["seed"]) == (classes, 3)
    held_out = Path("work/validation_split.txt").read_text().split()
    assert held_out

    for folder, given in (("test", [config]), ("alone", [])):
        assert run("test", *given, "work/best.pth", "--data-root", root, "--work-dir", folder) == 0
        assert (
            last_scores(f"{folder}/*/*.json") == last_scores("work/*/vis_data/scalars.json") != {}
        )
    assert sorted(root.rglob("*")) == before
    # With no flags, it takes the classes and the size from the checkpoint.
    results = []
    for given in ([config], [f"work/{config}"], []):
        assert run("predict", *given, "work/epoch_1.pth", root / held_out[0]) == 0
        results.append(next(Path("predictions").glob("*.json")).read_text())
    assert results[0] == results[1] == results[2]
    for given in ([config], []):
        flags = ["--image-size", 128, "--data-root", root, "--work-dir", f"large{len(given)}"]
        assert run("test", *given, "work/best.pth", *flags, "--out", f"{len(given)}.pkl") == 0
    shapes = [mmengine.load(f"{count}.pkl")[0]["img_shape"] for count in (0, 1)]
    assert shapes[0] == shapes[1] and max(shapes[0]) >= 128
    assert any(f'"{each}"' in results[0] for each in classes)


def test_two_formats_train_to_the_same_weights():
    for writer in (cvat, yolo):
        assert train(recipe("retinanet"), export(writer), work_dir=f"{writer.__name__}_run") == 0
    assert_same_weights(weights_of("cvat_run/epoch_1.pth"), weights_of("yolo_run/epoch_1.pth"))


def test_verify_and_compare_take_the_flags_and_the_folder(started):
    config, (root, _) = recipe("classifier"), folder_for("classifier")
    assert run("verify", config, "--data-root", root, *SHORT, "--steps", 2) == 0
    rows = ["--activations", "adashift-b", "--seeds", 1]
    assert run("compare", config, "--data-root", root, *SHORT, *rows, "--work-dir", "rows") == 0
    assert train(config, root) == 0
    assert_same_weights(weights_of("rows/adashift-b/epoch_1.pth"), weights_of("work/epoch_1.pth"))


@pytest.mark.parametrize(
    ("name", "like"),
    [("fcos", "retinanet"), ("deeplab", "segmenter"), ("classifier", "classifier")],
)
def test_a_librarys_config_takes_them_too(name, like, projects, tmp_path):
    cfg, _ = stock_config(name, projects, tmp_path)
    cfg.model.pop("pretrained", None)
    cfg.model.backbone.init_cfg = None
    cfg.dump("stock.py")
    root, classes = folder_for(like)
    # The last batch of 3 has one image, which DeepLab pools to one value for its BatchNorm.
    assert train("stock.py", root, "--batch-size", 3) == 0
    assert list(torch.load("work/epoch_1.pth")["meta"]["dataset_meta"]["classes"]) == classes
    assert run("test", "stock.py", "work/epoch_1.pth", "--data-root", root) == 0
    assert run("test", "work/epoch_1.pth", "--data-root", root) == 0
    assert last_scores("work_dirs/epoch_1/*/*.json") == last_scores("work_dirs/stock/*/*.json")
    assert run("predict", "stock.py", "work/epoch_1.pth", next(root.rglob("*.png"))) == 0


@pytest.mark.parametrize("name", HEADS)
def test_data_of_other_classes_gets_no_score(name, capsys):
    config, (root, classes) = recipe(name), folder_for(name)
    assert train(config, root) == 0
    if name == "retinanet":
        write(root / "data.yaml", "names: [cat, dog, disc]")
    elif name == "segmenter":
        write(root / "classes.txt", "wall\ncat")
    else:
        (root / "red").rename(root / "cat")
    for given in ([config], []):
        assert run("test", *given, "work/epoch_1.pth", "--data-root", root) == 1
        error = capsys.readouterr().err
        assert f"model's classes: {', '.join(classes)}" in error
        assert "cat" in error.partition("data's classes")[2]


def test_a_config_of_other_classes_gets_no_score(projects, capsys):
    project = projects["kitti_materials"]
    checkpoint = torch.load(project.checkpoint)
    checkpoint["meta"]["dataset_meta"]["classes"] = [f"c{index}" for index in range(20)]
    torch.save(checkpoint, "other.pth")
    assert project.test("other.pth") == 1
    assert "other classes than the config's" in capsys.readouterr().err


def test_the_limit_on_detections_fits_a_crowd():
    grid = [("disc", [8 * (i % 15), 8 * (i // 15), 6, 6]) for i in range(150)]
    roboflow(Path("crowd"), {split: [(images[0][0], grid)] for split, images in scenes().items()})
    assert train(recipe("retinanet"), "crowd", "--image-size", 128) == 0
    assert run("predict", "retinanet.py", "work/epoch_1.pth", "crowd/train/0001.png") == 0
    assert len(json.loads(Path("predictions/0001.json").read_text())["detections"]) == 300


def test_300_classes_train_and_score_class_255(capsys):
    write_pairs(np.uint16([255, 299, 65535])[LABELS])
    write("data/classes.txt", "\n".join(f"c{index}" for index in range(300)))
    assert train(recipe("segmenter"), "data") == 0
    log = capsys.readouterr().out
    assert "WARNING: no training label has these classes, so none is learnt: c0, c1" in log
    (row,) = [line for line in log.splitlines() if " c255 " in line and "|" in line]
    assert "nan" not in row


def test_a_head_with_one_output_trains_and_predicts():
    config, (root, _) = recipe("segmenter"), folder_for("segmenter")
    head = [
        "out_channels=1",
        "threshold=0.5",
        "loss_decode.type=CrossEntropyLoss",
        "loss_decode.use_sigmoid=True",
    ]
    options = ["--cfg-options", *(f"model.decode_head.{each}" for each in head)]
    assert train(config, root, *options) == 0
    assert run("predict", config, "work/epoch_1.pth", "data/images/a.png", *options) == 0


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (
            "retinanet",
            ["default_hooks.checkpoint.save_best=bbox_mAP"],
            "Did you mean 'coco/bbox_mAP'?",
        ),
        ("classifier", ["default_hooks.checkpoint.save_best=speed"], "cannot keep the best"),
        (
            "classifier",
            ["train_dataloader.drop_last=True", "train_dataloader.dataset.indices=1"],
            "do not fill one batch",
        ),
        ("classifier", ["train_dataloader.dataset.indices=2"], "labels of only 1 class"),
        ("classifier", ["val_dataloader.dataset.indices=1"], "val data has labels of only 1"),
        ("segmenter", ["model.decode_head.out_channels=1"], "use_sigmoid=True"),
        ("classifier", ["model.head.in_channels=7"], "A trial of the validation failed"),
    ],
)
def test_a_run_that_would_fail_or_mislead_stops_before_its_first_step(
    name, options, message, capsys
):
    assert train(recipe(name), folder_for(name)[0], "--cfg-options", *options) == 1
    out, error = capsys.readouterr()
    assert message in error
    assert "Epoch(train)" not in out
    assert not list(Path().glob("work/*.pth"))


def test_a_head_with_too_few_outputs_is_named(projects, capsys):
    assert projects["imagenet"].train("--cfg-options", "model.head.num_classes=3") == 1
    assert "--cfg-options model.head.num_classes=1000" in capsys.readouterr().err


def test_the_work_folder_must_lie_outside_the_data(capsys):
    assert train(recipe("classifier"), folder_for("classifier")[0], work_dir="data/runs") == 1
    assert "lies in the data folder" in capsys.readouterr().err
    assert not Path("data/runs").exists()


def test_a_validation_without_detections_scores_zero_under_a_stock_metric(projects):
    class GoBlind(Hook):
        def before_val(self, runner):
            runner.message_hub.update_scalar("val/coco/bbox_mAP", 0.7)
            runner.model.bbox_head.test_cfg.score_thr = 2

    runner = build_runner(
        projects["retinanet"], {"val_evaluator.type": CocoMetric}, hooks=[GoBlind()]
    )
    runner.train()
    assert runner.message_hub.get_scalar("val/coco/bbox_mAP").current() == 0


@pytest.mark.parametrize(("given", "expected"), [("red", ("red",)), ("names.txt", ("a b", "c"))])
def test_classes_as_one_name_or_an_untidy_file(given, expected, projects):
    Path("names.txt").write_bytes("a b \r\nc\r\n\r\n".encode("utf-8-sig"))
    cfg = projects["retinanet"].whole_config(**{"train_dataloader.dataset.metainfo.classes": given})
    tidy_class_options(cfg)
    assert cfg.train_dataloader.dataset.metainfo.classes == expected
