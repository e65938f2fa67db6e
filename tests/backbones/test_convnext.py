import pytest
import torch
import torchvision
from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope

from mmadashift import AdaShiftConvNeXt
from mmadashift.checkpoints.loading import load_model
from mmadashift.checkpoints.reading import read_checkpoint
from mmadashift.config.reading import find_config
from mmadashift.errors import InputError

from .comparing import randomised

TIMM = "hf://timm/convnext_tiny.fb_in1k"


def timm_names():
    """timm's name for each of ConvNeXt-T's tensors, in the order of torchvision's state dict."""
    layers = ["stem.0", "stem.1"]
    for stage, depth in enumerate((3, 3, 9, 3)):
        layers += [f"stages.{stage}.downsample.{index}" for index in range(2 if stage else 0)]
        parts = ("gamma", "conv_dw", "norm", "mlp.fc1", "mlp.fc2")
        layers += [f"stages.{stage}.blocks.{i}.{part}" for i in range(depth) for part in parts]
    for layer in [*layers, "head.norm", "head.fc"]:
        yield from [layer] if layer.endswith("gamma") else [f"{layer}.weight", f"{layer}.bias"]


@pytest.mark.parametrize("source", ["random", pytest.param(TIMM, marks=pytest.mark.download)])
def test_timm_weights_give_torchvisions_logits(source):
    reference = randomised(torchvision.models.convnext_tiny()).eval()
    pairs = list(zip(timm_names(), reference.state_dict().values(), strict=True))
    if source == "random":
        weights = {n: value.flatten().fill_(0.1) if "gamma" in n else value for n, value in pairs}
    else:
        weights = read_checkpoint(source)["state_dict"]
        for name, value in pairs:
            value.copy_(weights[name].view_as(value))
    cfg = Config.fromfile(find_config("imagenet_convnext_tiny_gelu"))
    init_default_scope(cfg.default_scope)
    model = MODELS.build(cfg.model).eval()
    load_model(model, weights, source, trained=True)
    x = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(model(x), reference(x), atol=1e-4, rtol=1e-4)


@pytest.mark.download
def test_public_weights_start_x_by_the_rule():
    options = dict(frozen_stages=1, init_cfg=dict(type="Pretrained", checkpoint=TIMM))
    with pytest.raises(InputError, match=r"keep GELU in the frozen stages.*stock_stages=1"):
        AdaShiftConvNeXt(**options).init_weights()
    model = AdaShiftConvNeXt(**options, stock_stages=1)
    model.init_weights()
    block, weights = model.stages[3][2], read_checkpoint(TIMM)["state_dict"]
    assert torch.equal(block.pointwise_conv2.weight, weights["stages.3.blocks.2.mlp.fc2.weight"])
    assert block.act.layer.shift.out_norm.weight.unique().tolist() == pytest.approx([0.01])


def test_a_deeper_convnext_is_refused():
    shallow, deep = (
        AdaShiftConvNeXt(dict(depths=[1, n], channels=[4, 8]), out_indices=1) for n in (1, 2)
    )
    with pytest.raises(InputError, match=r"lacks: stages\.1\.1\.depthwise_conv"):
        shallow.load_state_dict(deep.state_dict())
