"""Every activation layer, and a way to call any of them on one tensor."""

import torch
from mmengine.registry import MODELS
from torch import nn

from mmadashift.ops.branches import Branch

_TYPES = """AdaShiftB AdaShiftMA AdaShiftN1 AdaShiftN2 AdaShiftHybMerge AdaShiftX FractionalReLU
FractionalSoftplus FractionalTanh FractionalSwish FractionalTwoParameter LearnableSwish AconC
MetaAconC SMU SMU1 ErfAct Pserf PWLU IIEUB"""
_OPTIONS = [
    dict(projection=True),
    dict(standardize=False),
    *(dict(gate=gate) for gate in ("gelu", "mish", "tanh")),
    *(dict(prototype=f"CG{number}") for number in range(1, 8)),
]
LAYERS = [
    *(dict(type=name) for name in _TYPES.split()),
    *(dict(type=name, **options) for name in ("AdaShiftB", "AdaShiftMA") for options in _OPTIONS),
    dict(type="AdaShiftN1", released=True),
    dict(type="FractionalReLU", initial_order=0.6),
    dict(type="FractionalTwoParameter", initial_order=1.3, initial_blend=0.5),
]


def layer_id(config):
    return "-".join(f"{v}" if isinstance(v, str) else f"{k}={v}" for k, v in config.items())


def randomised(module):
    for parameter in module.parameters():
        parameter.data += 0.3 * torch.rand_like(parameter)
    return module


class Site(nn.Module):
    """A layer, with a convolution and a shortcut made from its input if it reads those."""

    def __init__(self, config, channels):
        super().__init__()
        self.layer = MODELS.build(dict(config, channels=channels))
        self.conv = nn.Conv2d(channels, channels, 1, bias=False) if self.layer.needs_conv else None

    def forward(self, x):
        main = Branch(x, conv=self.conv, conv_input=x)
        return self.layer(main, x.flip(1) / 2 if self.layer.needs_shortcut else None)
