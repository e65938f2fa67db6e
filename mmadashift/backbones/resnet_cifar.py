"""ResNets for 32×32 images."""

from typing import Any, ClassVar

from torch import nn

from ..activations.act_cfg import ActConfig
from ..errors import InputError
from .resnet import AdaShiftResNet
from .resnet_blocks import Bottleneck


class AdaShiftResNetCIFAR(AdaShiftResNet):
    """A 3×3 stem with no pooling, and a grid of 8 for attention shifts.

    Args:
        depth: 9n + 2 (11, 20, 29, ..., 56, ...) for three stages of n bottleneck blocks, of
            widths 16, 32 and 64; or 18 for the usual ResNet-18.
        **kwargs: The other options of AdaShiftResNet.
    """

    layer_defaults: ClassVar = dict(inplace=True, grid=8)

    def __init__(self, depth: int, act_cfg: ActConfig = "adashift-b", **kwargs: Any) -> None:
        if kwargs.get("deep_stem"):
            raise InputError("A CIFAR ResNet has no deep_stem.")
        if depth != 18:
            if not isinstance(depth, int) or depth < 11 or depth % 9 != 2:
                raise InputError(f"depth must be 18 or 9n + 2, such as 29 or 56, got {depth!r}")
            self.arch_settings = {depth: (Bottleneck, 3 * (depth // 9,))}
            narrow = dict(
                stem_channels=16, base_channels=16, strides=(1, 2, 2), dilations=(1, 1, 1)
            )
            kwargs = dict(narrow, num_stages=3) | kwargs
        super().__init__(depth, act_cfg, **kwargs)

    def _make_stem_layer(self, in_channels: int, stem_channels: int) -> None:
        super()._make_stem_layer(in_channels, stem_channels)
        self.conv1 = nn.Conv2d(in_channels, stem_channels, 3, padding=1, bias=False)
        self.maxpool = nn.Identity()
