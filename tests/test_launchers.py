"""Our configs and models under the three libraries' own scripts and inferencers."""

import json
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from PIL import Image

from mmadashift.datasets.shapes import CLASSES
from mmadashift.errors import InputError

from .stock import stock_config
from .tiny import (
    CONFIGS,
    assert_same_weights,
    forget_earlier_runs,
    run,
    run_python,
    weights_of,
)


def stock_script(scope, name):
    return Path(find_spec(scope).origin).parent / ".mim/tools" / f"{name}.py"


@pytest.fixture
def script(monkeypatch):
    def call(scope, name, *arguments):
        forget_earlier_runs()
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(stock_script(scope, name)), run_name="__main__")

    return call


def test_a_base_with_our_prefix_equals_the_file():
    Path("mine.py").write_text("_base_ = 'mmadashift::retinanet_adashift_b.py'")
    expected = Config.fromfile(CONFIGS / "retinanet_adashift_b.py")
    assert Config.fromfile("mine.py").to_dict() == expected.to_dict()
    Path("part.py").write_text("_base_ = ['mmadashift::_base_/cifar.py']")
    assert Config.fromfile("part.py").data_root == "data/cifar100"
    Path("wrong.py").write_text("_base_ = 'mmadashift::retinanet_adashift.py'")
    with pytest.raises(InputError, match="Did you mean 'retinanet_adashift_b'"):
        Config.fromfile("wrong.py")


def test_start_up_imports_us_only_when_a_config_asks():
    Path("mine.py").write_text("_base_ = 'mmadashift::imagenet_relu.py'")
    code = """
import sys
from mmengine import Config
assert "mmadashift" not in sys.modules
assert Config.fromfile("mine.py").model.backbone.depth == 50
"""
    result = run_python("-c", code)
    assert result.returncode == 0, result.stderr


def test_a_stock_script_in_a_new_process_reads_our_prefix(projects):
    # This script imports mmcv's operators before it reads the config.
    project = projects["retinanet"]
    own_lines = project.config.read_text().partition("\n")[2]
    Path("mine.py").write_text(f"_base_ = 'mmadashift::retinanet_adashift_b.py'\n{own_lines}")
    Path("data").mkdir()
    Path("data/coco").symlink_to(project.data)
    result = run_python(stock_script("mmdet", "test"), "mine.py", project.checkpoint)
    assert result.returncode == 0, result.stderr
    assert "coco/bbox_mAP" in result.stdout


def test_the_stock_scripts_run_our_configs_as_we_do(project, script):
    cfg = project.whole_config(**{"test_dataloader.persistent_workers": False})
    cfg.dump("ours.py")
    script(cfg.default_scope, "train", "ours.py", "--work-dir", "work")
    assert_same_weights(weights_of("work/epoch_2.pth"), weights_of(project.checkpoint))
    options = ["--work-dir", "test", "--show-dir", "shown"]
    script(cfg.default_scope, "test", "ours.py", "work/epoch_2.pth", *options)
    assert list(Path("test").glob("*/*.json"))


@pytest.mark.parametrize("name", ["fcos", "deeplab", "classifier"])
def test_the_stock_scripts_run_a_config_with_only_custom_imports(name, projects, tmp_path, script):
    cfg, _ = stock_config(name, projects, tmp_path)
    cfg.custom_imports = dict(imports=["mmadashift"])
    cfg.model.pop("pretrained", None)
    indices = (3,) if name == "classifier" else None
    cfg.model.backbone = dict(type="AdaShiftResNet", depth=14, base_channels=4, out_indices=indices)
    if name == "deeplab":
        cfg.model.decode_head.act_cfg = dict(type="AdaShiftMA")
    for split in ("train", "val", "test"):
        cfg[f"{split}_dataloader"].persistent_workers = False
        if name == "fcos":
            cfg[f"{split}_dataloader"].dataset.metainfo = dict(classes=CLASSES)
            cfg.model.bbox_head.num_classes = len(CLASSES)
    cfg.dump("mine.py")
    script(cfg.default_scope, "train", "mine.py", "--work-dir", "work")
    checkpoint = Path("work/last_checkpoint").read_text()
    biases = [v for k, v in weights_of(checkpoint).items() if k.endswith("shift.out_norm.bias")]
    assert len(biases) >= 13
    assert biases[-1].any()
    script(cfg.default_scope, "test", "mine.py", checkpoint, "--work-dir", "test")
    assert list(Path("test").glob("*/*.json"))


def test_a_stock_script_and_runner_match_the_start(projects, script):
    project = projects["imagenet"]
    cfg = project.whole_config(load_from=str(project.relu_checkpoint))
    cfg.runner_type = "Runner"
    for split in ("train", "val", "test"):
        cfg[f"{split}_dataloader"].persistent_workers = False
    cfg.dump("mine.py")
    script("mmpretrain", "train", "mine.py", "--work-dir", "work")
    assert next(Path("work").glob("*/*.log")).read_text().count("Matched 13 activations") == 1
    assert weights_of("work/epoch_2.pth")["backbone.layer3.0.act2.sharpness"] > 1


def test_the_three_inferencers_share_a_process_and_agree_with_predict(projects):
    from mmdet.apis import DetInferencer
    from mmpretrain import ImageClassificationInferencer
    from mmseg.apis import MMSegInferencer

    image, expected = str(projects["retinanet"].val_images[0]), {}
    for task, project in projects.items():
        assert run("predict", project.config, project.checkpoint, image, "--out-dir", task) == 0
        expected[task] = json.loads(next(Path(task).glob("*.json")).read_text())
    files = {task: (str(p.config), str(p.checkpoint)) for task, p in projects.items()}
    detect = DetInferencer(*files["retinanet"])
    segment = MMSegInferencer(*files["kitti_materials"])
    classify = ImageClassificationInferencer(*files["imagenet"])

    for _ in range(2):
        best = expected["imagenet"]["top_classes"][0]
        (found,) = classify(image, show_dir="shown")
        assert (found["pred_label"], found["pred_score"]) == pytest.approx(
            (best["label"], best["score"])
        )
        (found,) = detect(image, out_dir="shown")["predictions"]
        boxes = [each["box"] for each in expected["retinanet"]["detections"]]
        torch.testing.assert_close(torch.tensor(found["bboxes"]), torch.tensor(boxes))
        mask = Image.open(Path("kitti_materials", expected["kitti_materials"]["mask"]))
        np.testing.assert_array_equal(segment(image, out_dir="shown")["predictions"], mask)


@pytest.mark.parametrize(
    ("scheme", "tag"),
    [("adashift-ma", "shift/backbone.layer2.0.act3"), ("fractional-swish", "order/backbone.act1")],
)
def test_tensorboard_gets_the_loss_and_the_activations(scheme, tag, projects):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = ["visualizer.vis_backends.0.type=TensorboardVisBackend"]
    options += ["default_hooks.logger.interval=2", "randomness.seed=0"]
    assert projects["imagenet"].train("--activation", scheme, "--cfg-options", *options) == 0
    logged = events.EventAccumulator(str(next(Path("work").glob("*/vis_data")))).Reload()
    assert [event.step for event in logged.Scalars("loss")] == [2, 4]
    assert [event.step for event in logged.Scalars(tag)] == [2, 4]
    # Δ starts as a standardised vector times 0.01; an order starts at 0.
    expected = pytest.approx(0.01, rel=0.2) if "shift" in tag else pytest.approx(0, abs=0.01)
    assert logged.Scalars(tag)[0].value == expected
