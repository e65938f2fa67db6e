"""`test` and `predict`."""

import gc
import json
import multiprocessing
import shutil
from pathlib import Path

import mmengine
import numpy as np
import pytest
import torch
from PIL import Image

from mmadashift.description.writing import describe

from ..tiny import run

METRICS = dict(
    retinanet={"coco/bbox_mAP", "coco/bbox_mAP_50"},
    kitti_materials={"mIoU", "mIoU_all"},
    imagenet={"accuracy/top1", "accuracy/top5"},
)


def predict(project, *arguments):
    return run("predict", project.config, project.checkpoint, *arguments)


def last_record(path):
    return json.loads(path.read_text().splitlines()[-1])


def test_a_checkpoint_alone_repeats_the_last_validation_and_draws_every_image(project):
    assert run("test", project.checkpoint, *project.arguments("test"), "--show-dir", "shown") == 0
    tested = last_record(next(Path("test").glob("*/*.json")))
    validated = last_record(next(project.checkpoint.parent.glob("*/vis_data/scalars.json")))
    for name in METRICS[project.task]:
        assert tested[name] == validated[name]
    drawn = sorted(path.name for path in Path("shown").glob("[!.]*"))
    assert drawn == [f"{image.stem}_drawn.png" for image in project.val_images]


def test_loader_workers_stop_without_the_garbage_collector(projects):
    project = projects["imagenet"]
    options = ["test_dataloader.num_workers=1", "test_dataloader.persistent_workers=True"]
    checkpoint, before = project.checkpoint, set(multiprocessing.active_children())
    gc.disable()
    try:
        assert project.test(checkpoint, "--cfg-options", *options) == 0
        assert set(multiprocessing.active_children()) <= before
    finally:
        gc.enable()


def test_predict_gives_the_results_of_the_test_loop(project):
    assert project.test(project.checkpoint, "--out", "raw.pkl") == 0
    assert predict(project, *project.val_images, "--score-thr", "0") == 0
    results = mmengine.load("raw.pkl")
    assert len(results) == len(project.val_images)
    for raw in results:
        image = Path(raw["img_path"])
        result = json.loads(Path(f"predictions/{image.stem}.json").read_text())
        assert (result["width"], result["height"]) == Image.open(image).size
        assert not np.array_equal(
            Image.open(f"predictions/{image.stem}_drawn.png"), Image.open(image)
        )
        if project.task == "retinanet":
            boxes = [found["box"] for found in result["detections"]]
            assert len(boxes) == 5
            np.testing.assert_allclose(boxes, raw["pred_instances"]["bboxes"], atol=1e-3)
            assert {found["name"] for found in result["detections"]} <= {
                "disc",
                "square",
                "triangle",
            }
        elif project.task == "kitti_materials":
            mask = Image.open(Path("predictions", result["mask"]))
            np.testing.assert_array_equal(mask, raw["pred_sem_seg"]["data"][0])
            assert sum(part["pixels"] for part in result["classes"]) == 48 * 120
        else:
            best = result["top_classes"][0]
            assert best["label"] == raw["pred_label"].item()
            assert best["score"] == pytest.approx(raw["pred_score"].max().item(), rel=1e-4)


def test_stock_weights_cannot_be_evaluated_under_adashift(project, capsys):
    stock = project.relu_checkpoint
    assert project.test(stock) == 1
    assert "stock weights" in capsys.readouterr().err
    assert run("predict", project.config, stock, project.val_images[0]) == 1
    assert "fine-tune them first" in capsys.readouterr().err
    assert project.test(stock, "--cfg-options", "model.backbone.act_cfg=relu") == 0


def test_test_time_augmentation(projects, capsys):
    project = projects["retinanet"]
    assert project.test(project.checkpoint, "--tta", "--out", "raw.pkl") == 0
    # One view yields five boxes at most.
    assert len(mmengine.load("raw.pkl")[0]["pred_instances"]["bboxes"]) > 5
    assert projects["imagenet"].test(projects["imagenet"].checkpoint, "--tta") == 1
    assert "needs a tta_model" in capsys.readouterr().err


def test_images_with_one_name_keep_their_own_results(projects):
    project = projects["imagenet"]
    Path("in").mkdir()
    for name, source in zip(("a.b.JPG", "a.b.png"), project.val_images, strict=False):
        shutil.copy(source, Path("in", name))
    Path("in/notes.txt").touch()
    assert predict(project, "in") == 0
    sources = {
        p.name: json.loads(p.read_text())["image"] for p in Path().glob("predictions/*.json")
    }
    assert sources == {"a.b.json": "in/a.b.JPG", "a.b-2.json": "in/a.b.png"}


def test_class_names_stay_text(projects):
    project = projects["retinanet"]
    checkpoint = torch.load(project.checkpoint)
    checkpoint["meta"]["dataset_meta"]["classes"] = (r"$\no_such_symbol$",) * 3
    torch.save(checkpoint, "a.pth")
    assert run("predict", project.config, "a.pth", project.val_images[0], "--score-thr", "0") == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.jpg"], "no image, video or folder at absent.jpg"),
        (["empty"], "holds no images"),
        (["text.jpg"], "text.jpg is damaged"),
        (["text.jpg", "--out-dir", "."], "Choose another --out-dir"),
        (["text.jpg", "--device", "gpu"], "Cannot use the device gpu"),
    ],
)
def test_bad_input_is_named(projects, capsys, arguments, message):
    Path("empty").mkdir()
    Path("text.jpg").write_text("not an image")
    assert predict(projects["imagenet"], *arguments) == 1
    assert message in capsys.readouterr().err


def test_a_checkpoint_alone_ignores_the_classes_that_its_run_left_out(projects, capsys):
    project = projects["retinanet"]
    options = [
        f"{s}_dataloader.dataset.metainfo.classes=[square]" for s in ("train", "val", "test")
    ]
    options += ["model.bbox_head.num_classes=1", "train_cfg.max_epochs=1"]
    assert project.train("--cfg-options", *options) == 0
    capsys.readouterr()
    assert run("test", "work/best.pth", *project.arguments("test")) == 0
    assert "classes that the model lacks are ignored" in capsys.readouterr().out


def test_labels_that_only_the_config_explains_get_no_score_without_it(projects, capsys):
    project = projects["kitti_materials"]
    checkpoint = torch.load(project.checkpoint)
    cfg = project.whole_config()
    cfg.test_dataloader.dataset.update(type="BaseSegDataset", reduce_zero_label=True)
    checkpoint["meta"]["mmadashift"]["description"] = describe(cfg)
    torch.save(checkpoint, "a.pth")
    assert run("test", "a.pth", *project.arguments("test")) == 1
    assert "Only the config of a.pth says how its labels are read" in capsys.readouterr().err
    assert run("predict", "a.pth", project.val_images[0]) == 0
