"""Ways to compute AdaShift's shift from a feature map."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class ChannelNorm(nn.Module):
    """Layer normalisation over the last axis, in at least single precision.

    Not an nn.LayerNorm, because many models reset the gain of every one they contain to 1.
    """

    def __init__(self, channels: int, initial_gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), initial_gain))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        dtype = torch.promote_types(x.dtype, torch.float32)
        return functional.layer_norm(
            x.to(dtype), self.weight.shape, self.weight.to(dtype), self.bias.to(dtype), eps=1e-6
        )


class GlobalShift(nn.Module):
    """One shift per sample and channel: the map's mean, normalised across channels."""

    def __init__(self, channels: int, initial_gain: float) -> None:
        super().__init__()
        self.out_norm = ChannelNorm(channels, initial_gain)

    def forward(self, x: Tensor) -> Tensor:
        return self.out_norm(x.mean(dim=(2, 3)))[:, :, None, None].to(x.dtype)
