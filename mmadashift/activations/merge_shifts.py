"""Shifts for the sum of a residual block, which read its two branches apart."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..ops.attention import mix, standardize
from ..ops.exporting import split_axis
from .base import filled
from .shifts import AttentionShift, Shift
from .token_layers import ChannelNorm


class MergeShift(Shift):
    """Takes the patch means of both branches, then the convolution that ends each, if any."""

    needs_conv = False


class AttentionMergeShift(MergeShift, AttentionShift):
    """AdaShift-MA-N1: each patch attends to the patches of both branches.

    Args:
        released: The authors' released layer, which reads the main branch twice and never the
            shortcut, with heads of 128 channels. The default is the paper's, with heads of 64.
    """

    branches = 2

    def __init__(
        self,
        channels: int,
        initial_gain: float = 0.01,
        standardize: bool = True,
        grid: int = 7,
        head_dim: int | None = None,
        released: bool = False,
    ) -> None:
        if head_dim is None:
            head_dim = 128 if released else 64
        super().__init__(
            channels, initial_gain, standardize=standardize, grid=grid, head_dim=head_dim
        )
        self.released = released

    @property
    def signature(self) -> str:
        return super().signature + " released" * self.released

    def forward(self, main: Tensor, shortcut: Tensor, *convs: Any) -> Tensor:  # type: ignore[override]
        tokens = standardize(torch.cat([main, main if self.released else shortcut], dim=2))
        queries, keys, values = (
            split_axis(norm(tokens), 2, 2) for norm in (self.q_norm, self.k_norm, self.v_norm)
        )
        queries = queries.mean(dim=2) * self.score_scale
        return self.out_norm(mix(queries, keys.flatten(1, 2), values.flatten(1, 2), self.heads))


class ConvMergeShift(MergeShift):
    """AdaShift-Hyb's merge: each branch's mean passes that branch's own convolution once more."""

    needs_conv = True

    def __init__(self, channels: int, initial_gain: float = 1e-6, standardize: bool = True) -> None:
        super().__init__()
        self.pre_bias = filled(2 * channels, 0)
        self.out_norm = ChannelNorm(2 * channels, initial_gain, standardize)

    def forward(
        self, main: Tensor, shortcut: Tensor, main_conv: nn.Conv2d, shortcut_conv: nn.Conv2d | None
    ) -> Tensor:
        if shortcut_conv is not None:
            shortcut = _reproject(shortcut, shortcut_conv)
        both = torch.cat([_reproject(main, main_conv), shortcut], dim=2)
        return split_axis(self.out_norm(both + self.pre_bias), 2, 2).sum(dim=2)


def _reproject(tokens: Tensor, conv: nn.Conv2d) -> Tensor:
    weight = conv.weight.to(tokens.dtype)
    # A basic block ends in a 3×3 kernel, whose sum is its response to a constant map.
    matrix = weight.flatten(1) if conv.kernel_size == (1, 1) else weight.sum(dim=(2, 3))
    return functional.linear(_fold(tokens, conv.in_channels), matrix)


def _fold(tokens: Tensor, size: int) -> Tensor:
    """Average consecutive channels down to `size`. One that straddles two groups is shared."""
    copies = size // math.gcd(size, int(tokens.shape[2]))
    repeated = tokens[..., None].expand(-1, -1, -1, copies).flatten(2)
    return split_axis(repeated, 2, size).mean(dim=3)
