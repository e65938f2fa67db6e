"""`adashift-b` in every backbone class of the three libraries' configs."""

import copy
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_flatten

from mmadashift import AdaShiftB
from mmadashift.config.activation import choose_activation
from mmadashift.errors import InputError

from ..sampling import slow
from .narrow import BACKBONES, UNBUILDABLE

CLASSES = [(scope, name) for scope, table in BACKBONES.items() for name in table]
REFUSED = dict(
    CGNet="12 with learned parameters of their own",
    LeNet5="no module such as ReLU",
    LoRAModel="2 in frozen stages",
    SparseConvNeXt="does not run on an image alone",
    SparseResNet="does not run on an image alone",
    ViTEVA02="2 functional calls",
)
MASKED = ("BEiTPretrainViT", "CAEPretrainViT", "MILANViT", "MaskFeatViT", "SimMIMSwinTransformer")
# These pick nearest neighbours. Vig needs the exact curve, and in PyramidVig even a rounding
# error changes half the output.
SCHEMES = dict(Vig=dict(scheme="adashift-b", gate="gelu"))
CHAOTIC = ("PyramidVig", "Vig")
# One of each way to hold an activation, and of each refusal.
QUICK = """CGNet LeNet5 ViTEVA02 SparseResNet CSPNeXt Darknet MixVisionTransformer MobileNetV3
ResNeXt SimMIMSwinTransformer SwinTransformer UNet VGG VisionTransformer"""
SIDES = dict(InceptionV3=96, SwinTransformerV2=256)


class Holder(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = MODELS.build(backbone)


def outputs_of(model, x):
    torch.manual_seed(0)
    mask = [None] * (type(model.backbone).__name__ in MASKED)
    leaves = tree_flatten(model.backbone(x, *mask))[0]
    return [y for y in leaves if isinstance(y, torch.Tensor) and y.is_floating_point()]


def test_the_table_has_every_class_and_nine_in_ten_take_the_scheme():
    named = set()
    for scope in BACKBONES:
        for file in (Path(find_spec(scope).origin).parent / ".mim/configs").rglob("*.py"):
            text = re.sub(r"#.*", "", file.read_text("utf-8"))
            for kind in re.findall(r"\bbackbone ?= ?dict\([^()]*?\btype='([\w.]+)'", text):
                named.add(tuple(f"{scope}.{kind}".split(".")[-2:]))
    assert named == {*CLASSES, *UNBUILDABLE}
    assert len(REFUSED) + len(UNBUILDABLE) <= 0.1 * len(named)


@pytest.mark.parametrize(
    ("scope", "name"), [each if each[1] in QUICK.split() else slow(*each) for each in CLASSES]
)
def test_a_backbone_keeps_its_outputs_and_trains_or_gives_the_reason(scope, name):
    init_default_scope(scope)
    backbone = dict(copy.deepcopy(BACKBONES[scope][name]), type=name)
    cfg = Config(dict(model=dict(type=Holder, backbone=copy.deepcopy(backbone))))
    choose_activation(cfg, SCHEMES.get(name, "adashift-b"))
    if name in REFUSED:
        with pytest.raises(InputError, match=REFUSED[name]):
            MODELS.build(cfg.model)
        return
    side = backbone.get("img_size", SIDES.get(name, 224))
    stock, ours, x = Holder(backbone), MODELS.build(cfg.model).eval(), torch.randn(2, 3, side, side)
    for conv in (m for m in stock.modules() if type(m).__name__ == "TridentConv"):
        nn.init.kaiming_normal_(conv.weight)  # Its constructor leaves the memory as it finds it.
    # As after training: the statistics fit, and the gains and biases differ among the channels.
    for norm in (m for m in stock.modules() if isinstance(m, _BatchNorm)):
        norm.train().momentum = 1
        if norm.affine:
            norm.weight.data.uniform_(0.3, 0.8)
            norm.bias.data.uniform_(0, 1)
    with torch.no_grad():
        outputs_of(stock, x)
    # Two images of noise vary far less than a data set, above all after global pooling.
    for norm in (m for m in stock.modules() if isinstance(m, _BatchNorm)):
        norm.running_var += 0.25 * norm.running_mean.square().mean()
    stock.eval()
    assert not ours.load_state_dict(stock.state_dict(), strict=False).unexpected_keys
    shifts = [m.shift.out_norm for m in ours.modules() if isinstance(m, AdaShiftB)]
    found = outputs_of(ours, x)
    with torch.no_grad():
        for y, expected in zip(found, outputs_of(stock, x), strict=True):
            # Against what differs among the outputs, since a common offset would hide errors.
            error = (y - expected).norm() / (expected - expected.mean()).norm().clamp(min=1e-9)
            assert name in CHAOTIC or error < 0.05
    sum((y * torch.randn_like(y)).sum() for y in found).backward()
    assert any(shift.bias.grad is not None and shift.bias.grad.any() for shift in shifts)
