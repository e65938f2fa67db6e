"""Named choices of activation: which layer goes where."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from . import fractional, variants
from .baselines import acon, iieu, pwlu, smooth

LayerConfig = Mapping[str, Any]


@dataclass(frozen=True)
class Scheme:
    """`layer` goes to every site, except those of a ResNet that `resnet` names."""

    # None if the scheme exists for our ResNets alone, and empty if it changes nothing.
    layer: LayerConfig | None
    resnet: Mapping[str, LayerConfig] = field(default_factory=dict)
    # In a ResNet of bottleneck blocks, keep ReLU but for the site after the 3×3 convolution.
    bottleneck_act2_only: bool = False
    # How the method's authors start a ResNet from scratch, where that is not the default.
    resnet_conv_init: Mapping[str, Any] | None = None
    zero_init_residual: bool = False


def _everywhere(kind: type[nn.Module], **traits: Any) -> Scheme:
    return Scheme(dict(type=kind), **traits)


def _resnet_sites(stem: LayerConfig, *block: LayerConfig) -> dict[str, LayerConfig]:
    return dict(stem=stem, **dict(zip(("act1", "act2", "act3"), block, strict=True)))


_MA = dict(type=variants.AdaShiftMA)
_MA_PROJECTED = dict(type=variants.AdaShiftMA, projection=True)
_B_PROJECTED = dict(type=variants.AdaShiftB, projection=True)
_N1 = dict(type=variants.AdaShiftN1)
_N2 = dict(type=variants.AdaShiftN2)
_TORCH_DEFAULT_INIT = dict(
    type="Kaiming", a=5**0.5, mode="fan_in", nonlinearity="leaky_relu", distribution="uniform"
)

SCHEMES = {
    "relu": _everywhere(nn.ReLU),
    "adashift-b": _everywhere(variants.AdaShiftB),
    "adashift-ma": Scheme(_MA, dict(stem=_MA_PROJECTED)),
    "adashift-ma-n1": Scheme(None, _resnet_sites(_MA_PROJECTED, _MA, _MA, _N1)),
    "adashift-ma-n2": Scheme(None, _resnet_sites(_N2, _N2, _N2, _MA)),
    "adashift-ma-n3": Scheme(None, _resnet_sites(_N2, _N2, _N2, _N1)),
    "adashift-hyb": Scheme(
        None,
        _resnet_sites(
            _MA_PROJECTED, _MA_PROJECTED, _B_PROJECTED, dict(type=variants.AdaShiftHybMerge)
        ),
        resnet_conv_init=dict(type="Normal", std=0.02),
        zero_init_residual=True,
    ),
    "adashift-x": _everywhere(variants.AdaShiftX),
    "fractional-relu": _everywhere(fractional.FractionalReLU),
    "fractional-softplus": _everywhere(fractional.FractionalSoftplus),
    "fractional-sigmoid": Scheme(dict(type=fractional.FractionalSoftplus, initial_order=1)),
    "fractional-tanh": _everywhere(fractional.FractionalTanh),
    "fractional-swish": _everywhere(fractional.FractionalSwish),
    "fractional-two-parameter": _everywhere(fractional.FractionalTwoParameter),
    "swish": _everywhere(smooth.LearnableSwish),
    "acon-c": _everywhere(acon.AconC, bottleneck_act2_only=True),
    "meta-acon": _everywhere(acon.MetaAconC, bottleneck_act2_only=True),
    "smu": _everywhere(smooth.SMU),
    "smu-1": _everywhere(smooth.SMU1),
    "erfact": _everywhere(smooth.ErfAct),
    "pserf": _everywhere(smooth.Pserf),
    "pwlu": _everywhere(pwlu.PWLU),
    "iieu-b": _everywhere(iieu.IIEUB, resnet_conv_init=_TORCH_DEFAULT_INIT),
    "relu6": _everywhere(nn.ReLU6),
    "silu": _everywhere(variants.UnshiftedSiLU),
    "gelu": _everywhere(nn.GELU),
    "mish": _everywhere(nn.Mish),
    "tanh": _everywhere(nn.Tanh),
    # Whatever the model has by itself.
    "stock": Scheme({}),
}
