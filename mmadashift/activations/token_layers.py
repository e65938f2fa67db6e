"""Layers on tokens (..., C), which keep their initial values in any model.

They are not nn.LayerNorm and nn.Linear, because many models reset every one of those they contain.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..ops.attention import NORM_EPS
from ..ops.exporting import split_axis
from .base import filled


def largest_divisor(number: int, at_most: int) -> int:
    return next(divisor for divisor in range(max(1, at_most), 0, -1) if number % divisor == 0)


class ChannelNorm(nn.Module):
    """Layer normalisation; without `standardize`, its gain and bias alone."""

    def __init__(self, channels: int, initial_gain: float = 1, standardize: bool = True) -> None:
        super().__init__()
        self.standardize = standardize
        self.weight = filled(channels, initial_gain)
        self.bias = filled(channels, 0)

    def forward(self, tokens: Tensor) -> Tensor:
        gain, bias = self.weight.to(tokens.dtype), self.bias.to(tokens.dtype)
        if not self.standardize:
            return torch.addcmul(bias, tokens, gain)
        return functional.layer_norm(tokens, (len(gain),), gain, bias, eps=NORM_EPS)


class Projection(nn.Module):
    """A linear map within each of `groups` consecutive blocks of channels."""

    def __init__(
        self, inputs: int, outputs: int, *, bias: bool, groups: int = 1, std: float = 0.02
    ) -> None:
        super().__init__()
        self.groups = groups
        self.weight = nn.Parameter(torch.randn(outputs, inputs // groups) * std)
        self.bias = filled(outputs, 0) if bias else None

    def forward(self, tokens: Tensor) -> Tensor:
        weight = self.weight.to(tokens.dtype)
        if self.groups == 1:
            projected = functional.linear(tokens, weight)
        else:
            blocks = split_axis(tokens.flatten(0, -2), 1, self.groups).transpose(0, 1)
            products = blocks @ split_axis(weight, 0, self.groups).transpose(1, 2)
            projected = products.transpose(0, 1).reshape(*tokens.shape[:-1], len(weight))
        return projected if self.bias is None else projected + self.bias
