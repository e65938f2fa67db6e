"""Each file in released/ was written by the release of its format, with an input and its output."""

import pytest
import torch
from mmengine.runner import load_checkpoint
from torch import nn

from mmadashift import AdaShiftResNet
from mmadashift.checkpoints.loading import load_model
from mmadashift.checkpoints.reading import read_checkpoint
from mmadashift.errors import InputError

from ..tiny import ROOT

FORMAT_1 = str(ROOT / "tests/checkpoints/released/format_1.pth")
TWO_STAGES = dict(stem_channels=2, base_channels=1, num_stages=2, strides=(1, 2), dilations=(1, 1))


def format_1_model(**options):
    silu, adashift = dict(type="SiLU"), dict(type="AdaShiftB", **options)
    act_cfg = dict(stem=silu, act1=silu, act3=adashift)
    backbone = AdaShiftResNet(14, act_cfg, frozen_stages=1, **TWO_STAGES)
    return nn.ModuleDict(dict(backbone=backbone)).eval()


@pytest.mark.parametrize(
    "load",
    [
        lambda model, weights: load_model(model, weights, FORMAT_1, trained=True),
        lambda model, weights: load_checkpoint(model, FORMAT_1, strict=True),
        lambda model, weights: model.load_state_dict(weights),
    ],
)
def test_format_1_gives_its_output(load):
    checkpoint, model = read_checkpoint(FORMAT_1), format_1_model()
    load(model, checkpoint["state_dict"])
    torch.testing.assert_close(model.backbone(checkpoint["input"])[-1], checkpoint["output"])


def test_format_1_is_known_to_have_the_sigmoid_gate():
    with pytest.raises(InputError, match="SigmoidGate"):
        load_checkpoint(format_1_model(gate="mish"), FORMAT_1)
