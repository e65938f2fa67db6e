import json
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import init_default_scope
from PIL import Image

import mmadashift
from mmadashift import Activation, AdaShift
from mmadashift.activations.schemes import SCHEMES
from mmadashift.apis.onnx.graph import Graph
from mmadashift.backbones.building import build_model
from mmadashift.files import write_text

from ..sampling import slow, slow_except
from ..stock import stock_config
from ..tiny import run

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

CONVNEXT = dict(
    _delete_=True, type="AdaShiftConvNeXt", arch=dict(depths=[1] * 4, channels=[8, 16, 32, 128])
)


def export(cfg, *flags):
    """With activations moved off their initial values, at which many terms vanish."""
    init_default_scope(cfg.default_scope)
    model = build_model(cfg)
    for layer in (m for m in model.modules() if isinstance(m, Activation)):
        for parameter in layer.parameters():
            parameter.data += 0.3 * torch.rand_like(parameter)
        if isinstance(layer, AdaShift):
            layer.set_curve(sharpness=1.5)
    model.eval()
    cfg.dump("model.py")
    torch.save(model.state_dict(), "model.pth")
    return model, run("export", "model.py", "model.pth", "model.onnx", "--size", 96, 128, *flags)


def onnx_outputs(images):
    session = onnxruntime.InferenceSession("model.onnx")
    return [torch.from_numpy(y) for y in session.run(None, dict(images=images.numpy()))]


@pytest.mark.parametrize(
    "scheme",
    slow_except([*SCHEMES, "convnext"], "adashift-ma-n3", "fractional-swish", "pwlu", "convnext"),
)
def test_a_classifier_exports_for_any_size(scheme, projects):
    options = {"model.backbone.act_cfg": scheme}
    if scheme == "convnext":
        options = {"model.backbone": dict(CONVNEXT, layer_scale_init_value=1.0), "model.neck": None}
    model, status = export(projects["imagenet"].whole_config(**options))
    assert status == 0
    assert {node.domain for node in onnx.load("model.onnx").graph.node} == {""}
    # At 64 pixels and below, some maps have fewer rows than the grid.
    for shape in [(1, 3, 33, 64), (4, 3, 301, 97)]:
        images = torch.randn(shape)
        torch.testing.assert_close(*onnx_outputs(images), model(images), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("scheme", ["adashift-b", "adashift-ma"])
def test_the_segmentor_gives_logits_for_each_pixel(scheme, projects):
    cfg = projects["kitti_materials"].whole_config(**{"model.backbone.act_cfg": scheme})
    model, status = export(cfg)
    assert status == 0
    images = torch.randn(2, 3, 75, 131)
    expected = torch.stack([sample.seg_logits.data for sample in model.predict(images)])
    torch.testing.assert_close(*onnx_outputs(images), expected, rtol=1e-4, atol=1e-4)
    facts = {p.key: json.loads(p.value) for p in onnx.load("model.onnx").metadata_props}
    assert (facts["channel_order"], facts["classes"][0]) == ("RGB", "asphalt")
    assert facts["mean"] == pytest.approx(cfg.model.data_preprocessor.mean)


@pytest.mark.parametrize("scheme", ["adashift-b", slow("adashift-hyb")])
def test_retinanet_gives_its_raw_outputs(scheme, projects):
    cfg = projects["retinanet"].whole_config(**{"model.backbone.act_cfg": scheme})
    model, status = export(cfg, "--raw")
    assert status == 0
    images = torch.randn(1, 3, 203, 131)
    scores, boxes = model(images)
    torch.testing.assert_close(onnx_outputs(images), [*scores, *boxes], rtol=1e-4, atol=1e-4)


def test_a_file_that_differs_is_not_written(projects, monkeypatch, capsys):
    # A trace that took its own height for a constant.
    outputs = Graph.raw_outputs
    monkeypatch.setattr(
        Graph, "raw_outputs", lambda self, x: dict(y=outputs(self, x)["logits"] + int(x.shape[2]))
    )
    write_text(Path("model.onnx"), "earlier")
    assert export(projects["imagenet"].whole_config())[1] == 1
    assert "shape (1, 3, 121, 97), and was not written" in capsys.readouterr().err
    assert Path("model.onnx").read_text() == "earlier"


@pytest.mark.parametrize(
    ("name", "message"), [("faster_rcnn", "Only one-stage"), ("upernet", "adaptive_avg_pool2d")]
)
def test_a_model_that_cannot_export_is_named(name, message, projects, tmp_path, capsys):
    assert export(stock_config(name, projects, tmp_path)[0])[1] == 1
    assert message in capsys.readouterr().err


def test_the_resize_rule_of_a_classifier_gives_its_scores(projects):
    project = projects["imagenet"]
    assert run("export", project.checkpoint, "model.onnx") == 0
    facts = {p.key: json.loads(p.value) for p in onnx.load("model.onnx").metadata_props}
    rule = dict(mode="short_side", short_side=256, interpolation="bicubic", library="pillow")
    assert facts["resize"] == dict(rule, crop_width=224, crop_height=224)
    image = Image.open(project.val_images[0]).resize((341, 256), Image.BICUBIC)
    pixels = (np.asarray(image)[16:240, 58:282] - np.array(facts["mean"])) / facts["std"]
    (logits,) = onnx_outputs(torch.tensor(pixels).permute(2, 0, 1)[None].float())
    best = mmadashift.load(project.checkpoint).predict(project.val_images[0]).top_classes
    assert logits[0].softmax(0).topk(5).values.tolist() == pytest.approx(
        [each.score for each in best], rel=1e-4
    )
