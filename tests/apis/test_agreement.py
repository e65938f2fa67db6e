"""Validation, `predict` and `load` give one answer, at any image size."""

import json
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings, strategies as st
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import init_default_scope
from torch.nn import functional

import mmadashift
from mmadashift.config.options import Options, Purpose
from mmadashift.config.preparation import prepare
from mmadashift.config.reading import read_config
from mmadashift.tasks.segmentation.enlarging import enlarged_labels

from ..tiny import TASKS, run

RESIZING = """
_base_ = {!r}
pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(96, 64), keep_ratio=True),
    dict(type="PackSegInputs"),
]
val_dataloader = dict(dataset=dict(pipeline=pipeline))
"""


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(height=st.integers(40, 700), width=st.integers(40, 700), seed=st.integers(0, 9))
def test_the_three_agree(task, projects, monkeypatch, height, width, seed):
    project = projects[task]
    config = str(project.config)
    if task == "kitti_materials":
        # Most of these images are then too large to be answered for at once.
        monkeypatch.setattr("mmadashift.tasks.segmentation.task.PIXELS_AT_ONCE", 100 * 100)
        Path(config := "resizing.py").write_text(RESIZING.format(str(project.config)))
    cv2.imwrite(
        "image.png", np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    )
    model = mmadashift.load(project.checkpoint, config=config)
    result = model.predict("image.png")

    cfg = read_config(config)
    init_default_scope(cfg.default_scope)
    steps = [s for s in cfg.val_dataloader.dataset.pipeline if "Annotations" not in s["type"]]
    with torch.no_grad():
        batch = pseudo_collate([Compose(steps)(dict(img_path="image.png", img_id=0))])
        (sample,) = model.module.val_step(batch)
    assert run("predict", config, project.checkpoint, "image.png") == 0
    written = json.loads(Path("predictions/image.json").read_text())
    if task == "retinanet":
        np.testing.assert_allclose(result.boxes, sample.pred_instances.bboxes, atol=1e-2)
        assert [each["box"] for each in written["detections"]] == result.boxes.tolist()
    elif task == "imagenet":
        assert result.top_classes[0].score == pytest.approx(sample.pred_score.max().item())
        assert written["top_classes"][0]["score"] == result.top_classes[0].score
    else:
        assert (result.mask == sample.pred_sem_seg.data[0].numpy()).mean() > 0.9999
        assert (cv2.imread("predictions/image_labels.png", -1) == result.mask).all()


@given(seed=st.integers(0, 99), classes=st.integers(2, 9), align_corners=st.booleans())
def test_labels_by_class_are_those_of_all_logits_at_once(seed, classes, align_corners):
    logits = torch.randn(classes, 5, 7, generator=torch.Generator().manual_seed(seed))
    logits += torch.arange(classes)[:, None, None]
    whole = functional.interpolate(
        logits[None], (43, 31), mode="bilinear", align_corners=align_corners
    )
    with patch("mmadashift.tasks.segmentation.enlarging._LOGITS_IN_A_BAND", 1000):
        found = enlarged_labels(logits, (43, 31), align_corners)
    assert torch.equal(found.long(), whole[0].argmax(0))


SMALL = "_base_.val_dataloader.dataset.pipeline[1].scale = (320, 320)\n"
KEPT = "test_dataloader = dict(dataset=dict(pipeline=_base_.test_pipeline))\n"


@pytest.mark.parametrize(
    ("parent", "child", "options", "scale"),
    [
        ("", SMALL, {}, (320, 320)),
        (SMALL, "", {}, (320, 320)),
        ("", "", {"val_dataloader.dataset.pipeline.1.scale": (320, 320)}, (320, 320)),
        (SMALL, "test_dataloader = dict(num_workers=0)", {}, (320, 320)),
        (SMALL, KEPT, {}, (1333, 800)),
        (SMALL, "", {"test_dataloader.dataset.pipeline.1.scale": (64, 64)}, (64, 64)),
    ],
)
def test_testing_follows_the_validation_unless_told(parent, child, options, scale):
    Path("parent.py").write_text(f"_base_ = 'mmadashift::retinanet_relu.py'\n{parent}")
    Path("child.py").write_text(f"_base_ = 'parent.py'\n{child}")
    torch.save(dict(x=torch.ones(1)), "any.pth")
    asked = Options(Purpose.PREDICT, checkpoint="any.pth", cfg_options=options)
    assert (
        prepare(read_config("child.py"), asked).cfg.test_dataloader.dataset.pipeline[1].scale
        == scale
    )
