"""IIEU-B (Cai, ICCV 2023): scales x by its similarity to the filter that made it."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...errors import InputError
from ...ops.branches import Branch
from ...ops.exporting import split_axis
from ...ops.patches import per_channel
from ...ops.precision import widen, without_autocast
from ..base import Activation
from ..token_layers import ChannelNorm


class IIEUB(Activation):
    """Needs the convolution before it, and follows each branch of a block instead of their sum."""

    needs_conv = True
    precedes_sum = True

    def __init__(self, channels: int, inplace: bool = False) -> None:
        super().__init__(channels)
        # Not flat, since it does take weight decay.
        self.bound = nn.Parameter(torch.full((channels, 1, 1), 0.05))
        self.out_norm = ChannelNorm(channels, 0.01)

    def undecayed_parameters(self) -> Iterator[nn.Parameter]:
        return self.out_norm.parameters()

    def activate(self, main: Branch, shortcut: Branch | None) -> Tensor:
        if shortcut is not None:
            raise InputError("IIEUB takes one branch. Give the shortcut a layer of its own.")
        conv, conv_input = self._source_of(main)
        features = main.evaluate()
        with without_autocast(features):
            x = widen(features)
            filter_norms = per_channel(widen(conv.weight).flatten(1).norm(dim=1)) + 1e-8
            similarity = x * (_inverse_window_norms(conv, widen(conv_input)) / filter_norms)
            score = similarity + self.out_norm(x.mean(dim=(2, 3))).sigmoid()[:, :, None, None]
            tapered = self.bound * (score - self.bound).clamp(max=0).exp()
            return (x * torch.where(score >= self.bound, score, tapered)).to(features.dtype)


def _inverse_window_norms(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """One over the length of the input vector that each output of `conv` is made from."""
    energy = split_axis(x.square(), 1, conv.groups).sum(dim=2)
    window = energy.new_ones(conv.groups, 1, *conv.kernel_size)
    sums = functional.conv2d(
        energy, window, None, conv.stride, conv.padding, conv.dilation, conv.groups
    )
    norms = sums.clamp(min=1e-30).sqrt() + 1e-8 * window[0].numel() ** 0.5
    # A window of zeros resembles no filter. Dividing by its length would give 1e8 times x.
    inverse = norms.reciprocal().masked_fill(sums < 1e-30, 0)
    filters_per_group = conv.out_channels // conv.groups
    return inverse if conv.groups == 1 else inverse.repeat_interleave(filters_per_group, dim=1)
