"""Whole stock models, built and saved by their own libraries, under our configs.

They stand in for the model zoo's files, which have the same keys.
"""

import copy
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import Runner
from PIL import Image

from mmadashift.apis.trained_model import load_trained
from mmadashift.config.data import set_data_root
from mmadashift.config.options import Options, Purpose
from mmadashift.config.preparation import prepare
from mmadashift.config.reading import read_config
from mmadashift.datasets.shapes import CLASSES, write_shapes

from ..tiny import CONFIGS, forget_earlier_runs, run, weights_of

STOCK_BACKBONES = dict(
    mmdet=dict(type="ResNet", frozen_stages=1, norm_eval=True),
    mmseg=dict(type="ResNet"),
    mmpretrain=dict(type="ResNet"),
)
THREE_STAGES = dict(depth=18, num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1))


def train_stock(ours, backbone):
    """mmengine's own runner trains our recipe with the stock backbone, and saves the model."""
    cfg = copy.deepcopy(ours)
    cfg.model.backbone, cfg.work_dir = backbone, "stock"
    cfg.train_dataloader.persistent_workers = cfg.val_dataloader.persistent_workers = False
    forget_earlier_runs()
    runner = Runner.from_cfg(cfg)
    runner.train()
    return runner, Path("stock/last_checkpoint").read_text()


def assert_same_predictions(runner, ours, checkpoint):
    prepared = prepare(ours, Options(Purpose.PREDICT, checkpoint=checkpoint))
    model = load_trained(prepared, torch.device("cpu")).model
    batch = next(iter(runner.val_dataloader))
    runner.model.eval()
    with torch.no_grad():
        results = [each.test_step(copy.deepcopy(batch)) for each in (model, runner.model)]
    for found, expected in zip(*results, strict=True):
        found, expected = (
            {k: v for k, v in each.to_dict().items() if k.startswith(("pred_", "seg_logits"))}
            for each in (found, expected)
        )
        assert len(expected.get("pred_instances", dict(bboxes=expected))["bboxes"])
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_stock_model_predicts_alike_and_starts_a_fine_tune(project):
    ours = project.whole_config(**{"model.backbone.act_cfg": "relu"})
    init_default_scope(ours.default_scope)
    narrow = dict(depth=50, stem_channels=8, base_channels=4)
    ours.model.backbone.depth = 50
    runner, checkpoint = train_stock(ours, STOCK_BACKBONES[ours.default_scope] | narrow)
    assert_same_predictions(runner, ours, checkpoint)

    options = [f"load_from={checkpoint}", "model.backbone.depth=50", "train_cfg.max_epochs=1"]
    assert project.train("--cfg-options", *options, "optim_wrapper.optimizer.lr=0") == 0
    tuned = weights_of("work/epoch_1.pth")
    assert "backbone.layer4.0.act3.shift.out_norm.weight" in tuned
    for name, parameter in runner.model.named_parameters():
        assert torch.equal(tuned[name], parameter), name


def test_a_stock_convnext_predicts_alike_under_gelu(projects):
    arch = dict(depths=[1] * 4, channels=[8, 16, 32, 128])
    ours = projects["imagenet"].whole_config()
    ours.model.backbone = read_config("imagenet_convnext_tiny_gelu").model.backbone | dict(
        arch=arch
    )
    ours.model.neck = None
    runner, checkpoint = train_stock(ours, dict(type="ConvNeXt", arch=arch))
    assert_same_predictions(runner, ours, checkpoint)


def write_shape_tasks(root):
    """The detection data, each shape's crop in a class folder, and masks of the shapes."""
    write_shapes(root, 160, 48)
    for split in ("train", "val"):
        content = json.loads((root / f"annotations/instances_{split}2017.json").read_text())
        shutil.copytree(root / f"{split}2017", root / "images" / split)
        (root / "masks" / split).mkdir(parents=True)
        for entry in content["images"]:
            image = Image.open(root / f"{split}2017" / entry["file_name"])
            is_shape, mask = np.array(image).min(axis=2) >= 120, np.zeros((128, 128), np.uint8)
            for each in (a for a in content["annotations"] if a["image_id"] == entry["id"]):
                x, y, size, _ = each["bbox"]
                box = np.s_[y : y + size, x : x + size]
                mask[box] = is_shape[box] * each["category_id"]
                folder = root / split / CLASSES[each["category_id"] - 1]
                folder.mkdir(parents=True, exist_ok=True)
                crop = image.crop((x - 4, y - 4, x + size + 4, y + size + 4)).resize((64, 64))
                crop.save(folder / f"{each['id']}.png")
            Image.fromarray(mask).save(root / "masks" / split / entry["file_name"])


def shapes_config(task):
    """Three stages of ResNet-18 with a narrow head. Returns the config and its metric."""
    widths, load = [64, 128, 256], dict(type="LoadImageFromFile")
    if task == "detection":
        cfg, metric = read_config("retinanet_adashift_b_shapes"), "coco/bbox_mAP_50"
        cfg.model.backbone = read_config("retinanet_adashift_b").model.backbone
        cfg.model.bbox_head.update(stacked_convs=1, norm_cfg=dict(type="GN", num_groups=4))
        cfg.model.neck.in_channels, data = widths, {}
    elif task == "segmentation":
        cfg, metric = Config.fromfile(CONFIGS / "examples/camvid_adashift_b.py"), "mIoU"
        cfg.model.decode_head.update(
            in_channels=widths, in_index=[0, 1, 2], channels=32, num_classes=4
        )
        cfg.model.data_preprocessor.size = (128, 128)
        steps = [load, dict(type="LoadAnnotations"), dict(type="PackSegInputs")]
        data = dict(pipeline=steps, img_suffix=".png", metainfo=dict(classes=["none", *CLASSES]))
    else:
        cfg, metric = read_config("imagenet_adashift_b"), "accuracy/top1"
        cfg.model.head.update(in_channels=256, num_classes=3)
        cfg.model.backbone.out_indices = (2,)
        cfg.val_evaluator = cfg.test_evaluator = dict(type="Accuracy")
        data = dict(pipeline=[load, dict(type="PackInputs")], metainfo=dict(classes=CLASSES))
    for split in ("train", "val", "test"):
        cfg[f"{split}_dataloader"].update(batch_size=8, num_workers=0)
        cfg[f"{split}_dataloader"].dataset.update(data)
    set_data_root(cfg, "shapes")
    cfg.model.backbone.update(THREE_STAGES)
    cfg.auto_scale_lr = None
    cfg.optim_wrapper = dict(
        optimizer=dict(type="AdamW", lr=1e-2),
        paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.03))),
    )
    cfg.param_scheduler = [
        dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=10),
        dict(type="CosineAnnealingLR", convert_to_iter_based=True),
    ]
    epochs = dict(detection=8, segmentation=6, classification=2)[task]
    cfg.train_cfg.update(max_epochs=epochs, val_interval=epochs)
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", interval=epochs)
    return cfg, metric


@pytest.mark.download
@pytest.mark.parametrize("task", ["detection", "segmentation", "classification"])
def test_a_short_fine_tune_regains_the_stock_score(task):
    write_shape_tasks(Path("shapes"))
    cfg, metric = shapes_config(task)
    init_default_scope(cfg.default_scope)
    start = dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k")
    outputs = cfg.model.backbone.get("out_indices", (0, 1, 2))
    backbone = dict(THREE_STAGES, out_indices=outputs, init_cfg=start)
    runner, checkpoint = train_stock(cfg, STOCK_BACKBONES[cfg.default_scope] | backbone)
    stock = runner.message_hub.get_scalar(f"val/{metric}").current()
    relu = copy.deepcopy(cfg)
    relu.model.backbone.act_cfg = "relu"
    assert_same_predictions(runner, relu, checkpoint)

    cfg.load_from = checkpoint
    cfg.dump("adashift.py")
    assert run("train", "adashift.py", "--work-dir", "tuned") == 0
    lines = next(Path("tuned").glob("*/vis_data/scalars.json")).read_text().splitlines()
    tuned = json.loads(lines[-1])[metric]
    print(f"{task}: {metric} {stock:.3f} stock, {tuned:.3f} after the fine-tune")
    full_marks = 1 if task == "detection" else 100
    assert stock > 0.7 * full_marks
    assert tuned > stock - 0.02 * full_marks


@pytest.mark.parametrize(
    ("ours", "stock"),
    [
        ("imagenet_relu", "mmpretrain::resnet/resnet50_8xb32_in1k.py"),
        ("imagenet_convnext_tiny_gelu", "mmpretrain::convnext/convnext-tiny_32xb128_in1k.py"),
        ("retinanet_relu", "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"),
    ],
)
def test_a_zoo_model_gets_its_own_input_as_the_manual_says(projects, ours, stock):
    manual = (CONFIGS.parent / "docs/checkpoints.md").read_text("utf-8")
    options = dict(
        re.findall(r"(test_dataloader\S+)=(\w+)", manual) if ours == "imagenet_relu" else ()
    )
    inputs = []
    for name, given in ((ours, options), (stock, {})):
        cfg = prepare(read_config(name), Options(Purpose.BUILD, cfg_options=given)).cfg
        image = dict(img_path=str(projects["imagenet"].val_images[0]), img_id=0)
        packed = Compose(cfg.test_dataloader.dataset.pipeline)(image)
        kind = dict(type="ClsDataPreprocessor")
        preprocessor = MODELS.build(
            kind | (cfg.get("data_preprocessor") or cfg.model.data_preprocessor)
        )
        inputs.append(preprocessor(pseudo_collate([packed]))["inputs"])
    assert inputs[0].equal(inputs[1])
