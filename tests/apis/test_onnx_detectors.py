"""A detector's ONNX file, run by the manual's own example."""

import copy
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib import cbook
from mmengine.config import Config
from PIL import Image, ImageOps

import mmadashift
from mmadashift.backbones.building import build_model
from mmadashift.config.options import Options, Purpose
from mmadashift.config.preparation import prepare
from mmadashift.tasks.detection.decoding import BoxDecoder

from ..sampling import slow_except
from ..stock import CONFIGS, SWAPPED, narrow_model
from ..tiny import onnx_example, read_shipped, run

onnxruntime = pytest.importorskip("onnxruntime")

PHOTO = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).convert("RGB")
AREAS = [(0, 0, 512, 600), (13, 100, 500, 391), (200, 90, 301, 400)]
DETECTORS = dict(
    retinanet="retinanet_adashift_b",
    fcos=CONFIGS["fcos"],
    atss="mmdet::atss/atss_r50_fpn_1x_coco.py",
    rtmdet=SWAPPED["rtmdet"],
    yolox=SWAPPED["yolox"],
)


def standardise(bias, conv, inputs, output):
    """At its first call, so that the signal neither dies nor explodes on its way."""
    conv._forward_hooks.clear()
    if conv.bias is not None:
        conv.bias.zero_()
    conv.weight /= 2 * conv.forward(*inputs).square().mean().sqrt()
    if conv.bias is not None and conv.out_channels in (3, 4, 27):
        conv.bias += bias
    return conv.forward(*inputs)


def write_detector(name):
    """With the library's own pipeline, and weights whose scores and boxes vary over an image."""
    cfg = copy.deepcopy(read_shipped(DETECTORS[name]))
    cfg.merge_from_dict(dict(model=narrow_model(name if name in ("rtmdet", "yolox") else "fcos")))
    cfg.model.test_cfg.update(score_thr=0.05, max_per_img=30, min_bbox_size=0)
    cfg.model.bbox_head.num_classes = 3
    cfg = prepare(cfg, Options(Purpose.BUILD, activation="adashift-b", image_size=160)).cfg
    model = build_model(cfg)
    # As the pipelines resize and pad.
    square = dict(size=(160, 160), color=(114,) * 3, centering=(0, 0))
    crops = [np.array(ImageOps.pad(PHOTO.crop(area), **square))[..., ::-1] for area in AREAS]
    pixels = [torch.tensor(each.copy()).permute(2, 0, 1) for each in crops]
    for path, module in model.eval().named_modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(partial(standardise, 1.0 if "reg" in path else -1.0))
    with torch.no_grad():
        model(model.data_preprocessor(dict(inputs=pixels))["inputs"])
    Config(cfg.to_dict()).dump("detector.py")
    meta = dict(dataset_meta=dict(classes=("a", "b", "c")))
    torch.save(dict(meta=meta, state_dict=model.state_dict()), "weights.pth")
    return ["detector.py", "weights.pth"]


def test_the_example_is_short_and_needs_no_framework():
    assert len(onnx_example().splitlines()) <= 20
    assert set(re.findall(r"import (\w+)", onnx_example())) == {
        "json",
        "cv2",
        "numpy",
        "onnxruntime",
    }


@pytest.mark.parametrize("name", slow_except(DETECTORS, "fcos", "yolox"))
def test_the_example_gives_the_boxes_of_predict_on_a_photograph(name):
    assert run("publish", *write_detector(name), "hub/") == 0
    assert run("export", "hub/model.safetensors", "detector.onnx", "--size", 96, 128) == 0
    model = mmadashift.load("hub/model.safetensors", "cpu")
    for area in AREAS:
        PHOTO.crop(area).save("photo.jpg")
        exec(onnx_example(), found := {})
        expected = model.predict("photo.jpg")
        assert len(found["boxes"]) == len(expected.boxes) >= 3
        # Scores that differ by rounding alone can swap places.
        distances = np.abs(found["boxes"][None] - expected.boxes[:, None]).max(axis=2)
        distances[found["labels"][None] != expected.labels[:, None]] = np.inf
        assert distances.min(axis=1).max() < 0.1
        np.testing.assert_allclose(found["scores"], expected.scores, atol=1e-4)

    session, images = found["session"], found["images"]
    together = session.run(None, dict(images=np.concatenate([0 * images, images])))
    alone = session.run(None, dict(images=images))
    count = alone[0].shape[1]
    np.testing.assert_allclose(together[1][1, :count], alone[1][0], atol=1e-5)
    assert (together[2][1, count:] == -1).all()
    assert [each.name for each in session.get_outputs()] == ["boxes", "scores", "labels"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rtmdet", "yolox"])
def test_raw_outputs_state_the_sizes_that_they_take(name):
    assert run("export", *write_detector(name), "raw.onnx", "--raw") == 0
    session = onnxruntime.InferenceSession("raw.onnx")
    assert session.get_modelmeta().custom_metadata_map["size_divisor"] == "32"
    outputs = session.run(None, dict(images=np.zeros((1, 3, 96, 160), np.float32)))
    assert outputs[0].shape == (1, 3, 12, 20)


def test_a_decoder_that_differs_is_not_written(projects, monkeypatch, capsys):
    monkeypatch.setattr(BoxDecoder, "_suppressed", lambda self, boxes, scores, labels: scores)
    options = ["--size", 64, 64, "--cfg-options", "model.test_cfg.max_per_img=300"]
    assert run("export", projects["retinanet"].checkpoint, "a.onnx", *options) == 1
    assert "of its answers are PyTorch's" in capsys.readouterr().err
    assert not Path("a.onnx").exists()


def test_soft_nms_is_refused_with_the_way_out(projects, capsys):
    options = ["--cfg-options", "model.test_cfg.nms.type=soft_nms"]
    assert run("export", projects["retinanet"].checkpoint, "a.onnx", *options) == 1
    assert "--raw exports" in capsys.readouterr().err
