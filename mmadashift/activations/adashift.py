"""AdaShift (Cai, CVPR 2024): y = x * sigmoid(x + shift), with the shift computed from x."""

import torch
from torch import Tensor, nn

from ..errors import InputError
from .shifts import GlobalShift


class AdaShiftB(nn.Module):
    """AdaShift-B for (N, C, H, W) maps, with 2C parameters.

    Args:
        channels: C.
        initial_gain: Starting gain of the shift's normalisation. At 0 the layer starts as SiLU.
        inplace: Has no effect. mmcv's ConvModule passes it to every activation.
    """

    def __init__(self, channels: int, initial_gain: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        if channels < 1:
            raise InputError(f"AdaShiftB needs at least one channel, got channels={channels}")
        self.channels = channels
        self.shift = GlobalShift(channels, float(initial_gain))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or x.shape[1] != self.channels:
            raise InputError(
                f"AdaShiftB expects a map of shape (N, {self.channels}, H, W), got {tuple(x.shape)}"
            )
        return x * torch.sigmoid(x + self.shift(x))

    def extra_repr(self) -> str:
        return f"channels={self.channels}"
