"""What a checkpoint's description cannot make us do. Each case changes a sound one."""

import copy
import sys
from pathlib import Path

import pytest
import torch
from mmengine.registry import MODELS

import mmadashift
from mmadashift.config.overrides import apply_overrides
from mmadashift.description.checking import check
from mmadashift.description.writing import describe, describe_config_text

from ..stock import CONFIGS, SWAPPED
from ..tiny import read_shipped


@pytest.fixture
def tampered(projects, monkeypatch):
    """Opens a checkpoint with one value changed. planted.py leaves a mark if it is ever run."""
    Path("planted.py").write_text("open('ran', 'w').close()\nclass Net: pass\n")
    monkeypatch.syspath_prepend(Path.cwd())

    def load(place, value):
        checkpoint = torch.load(projects["retinanet"].checkpoint)
        *path, last = place.split(".")
        node = checkpoint["meta"]["mmadashift"]["description"]
        for key in path:
            node = node[int(key) if isinstance(node, list) else key]
        node[int(last) if isinstance(node, list) else last] = value
        torch.save(checkpoint, "bad.pth")
        mmadashift.load("bad.pth", "cpu").predict(projects["retinanet"].val_images[0])

    yield load
    assert not Path("ran").exists()
    assert "planted" not in sys.modules


WEIGHTS = dict(type="Pretrained", checkpoint="weights.pth")


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("custom_imports", dict(imports=["planted"]), "damaged"),
        ("scope", "planted", "damaged"),
        ("model.custom_imports", dict(imports=["planted"]), "might name a file"),
        ("model.type", "planted", "not registered"),
        ("model.type", "planted.Net", "not registered"),
        ("model.type", "mmdet.planted", "not registered"),
        ("model.type", "torch.nn.Identity", "not registered"),
        ("model.neck._scope_", "planted", "unknown scope"),
        ("model.backbone.act_cfg", dict(type="AdaShift", gate="planted"), "not registered"),
        ("model.backbone.act_cfg", dict(type="AdaShift", shift="planted.Net"), "not registered"),
        ("model.stock_type", "planted", "not registered"),
        # mmcv evaluates this one.
        ("model.test_cfg.nms.type", "__import__('planted')", "not registered"),
        ("model.backbone.init_cfg", WEIGHTS, "something to read"),
        ("model.backbone.pretrained", "weights.pth", "something to read"),
        ("model.teacher_config", "planted.py", "might name a file"),
        ("model.type", "KnowledgeDistillationSingleStageDetector", "reads files"),
        ("model.neck", dict(type="BertModel"), "reads files"),
        ("model.bbox_head.loss_cls.class_weight", "weights.pkl", "might name a file"),
        ("model.backbone", dict(type="mmseg.TIMMBackbone", model_name="resnet18"), "download"),
        (
            "model.backbone",
            dict(type="mmseg.TIMMBackbone", pretrained=False, model_name="local-dir:x"),
            "might name a file",
        ),
        ("pipeline.0.backend_args", dict(backend="disk"), "something to read"),
        ("pipeline.1", dict(type="KeyMapper"), "might read a file"),
        ("pipeline.1", dict(type="planted.Net"), "not registered"),
        ("scoring.dataset.ann_file", "labels", "names a file"),
        ("scoring.dataset.type", "planted", "names a file"),
        ("scoring.metrics.0.outfile_prefix", "out", "names a file"),
        ("model.neck.x=1;y", 1, "no plain name"),
        ("model.neck.in_channels", torch.ones(1), "class Tensor"),
    ],
)
def test_a_description_cannot_name_code_or_a_file(place, value, message, tampered):
    with pytest.raises(mmadashift.InputError, match=f"without its config.*{message}"):
        tampered(place, value)


def test_a_registered_name_is_not_imported_in_the_place_of_its_class(tampered):
    Path("planted.py").rename("SegformerHead.py")
    with pytest.raises(mmadashift.InputError, match="not registered"):
        tampered("model.backbone.norm_cfg", dict(type="SegformerHead", _scope_="mmseg"))


def test_a_description_cannot_expand_without_bound(tampered):
    wide, deep = [0], []
    for _ in range(12):
        wide = [wide] * 10
    deep.append(deep)
    for value, message in ((wide, "too large"), (deep, "too deeply")):
        with pytest.raises(mmadashift.InputError, match=message):
            tampered("model.neck.in_channels", value)


def test_the_text_of_a_config_is_never_run():
    assert describe_config_text("model = dict(type=open('ran', 'w'))") is None
    assert describe_config_text("open('ran', 'w')\nmodel = dict(a=(1,))")["model"] == dict(a=(1,))
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["retinanet_adashift_b", *(CONFIGS | SWAPPED).values()])
def test_the_usual_configs_can_be_described_without_their_sources(name):
    description = describe(read_shipped(name))
    assert check(description) == []
    assert "/" not in str(description)


def test_a_type_that_the_program_has_registered_is_allowed_and_reported(monkeypatch):
    monkeypatch.setitem(MODELS.module_dict, "Mine", type("Mine", (torch.nn.Identity,), {}))
    cfg = copy.deepcopy(read_shipped("classifier_adashift_b"))
    apply_overrides(cfg, {"model.neck": dict(type="Mine")})
    assert check(describe(cfg)) == ["Mine"]
