"""Shifts: ways to compute AdaShift's Δ from the mean of each patch of a map."""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..ops.attention import NORM_EPS
from ..ops.fused.dispatch import attend_anywhere
from ..ops.fused.plan import SimpleShift
from ..ops.precision import widen
from .token_layers import ChannelNorm, Projection, largest_divisor


class Shift(nn.Module):
    """Turns patch means (N, M, C) into a shift for each patch, of the same shape.

    The map is cut into at most `grid` rows and columns of patches.
    """

    grid = 1

    @property
    def signature(self) -> str:
        """The class, and whatever else changes the function without changing the parameters."""
        norm = getattr(self, "out_norm", None)
        is_raw = isinstance(norm, ChannelNorm) and not norm.standardize
        return type(self).__name__ + " unstandardized" * is_raw


class GlobalShift(Shift):
    """AdaShift-B: the whole map's mean, normalised across channels.

    Args:
        initial_gain: Starting gain of the last norm. At 0 the shift starts as 0.
        projection: Put a linear map before that norm.
        standardize: False leaves that norm its gain and bias alone, as the paper's ablation does.
    """

    def __init__(
        self,
        channels: int,
        initial_gain: float = 0.01,
        projection: bool = False,
        standardize: bool = True,
    ) -> None:
        super().__init__()
        self.projection = Projection(channels, channels, bias=True) if projection else nn.Identity()
        self.out_norm = ChannelNorm(channels, initial_gain, standardize)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.out_norm(self.projection(tokens))


class AttentionShift(Shift):
    """AdaShift-MA: self-attention among the patches, with norms in place of linear maps.

    Args:
        initial_gain: Starting gain of the last norm: 0.01, or 1 after a projection.
        projection: Put a linear map, in `groups` blocks, before that norm.
        standardize: False leaves that norm its gain and bias alone, as the paper's ablation does.
        head_dim: Channels per head. Heads and groups are lowered until they divide the channels.
    """

    # How many branches' means make up one token.
    branches = 1

    def __init__(
        self,
        channels: int,
        initial_gain: float | None = None,
        projection: bool = False,
        standardize: bool = True,
        grid: int = 7,
        head_dim: int = 64,
        groups: int = 1,
    ) -> None:
        super().__init__()
        for name, value in dict(grid=grid, head_dim=head_dim, groups=groups).items():
            if not isinstance(value, int) or value < 1:
                raise InputError(f"{name} must be a positive whole number, got {value!r}")
        if initial_gain is None:
            initial_gain = 1 if projection else 0.01
        self.grid = grid
        self.heads = largest_divisor(channels, channels // head_dim)
        self.score_scale = (channels // self.heads) ** -0.5
        # The three norms share one standardisation, which `forward` does.
        self.q_norm, self.k_norm, self.v_norm = (
            ChannelNorm(self.branches * channels, standardize=False) for _ in range(3)
        )
        self.projection = (
            Projection(channels, channels, bias=False, groups=largest_divisor(channels, groups))
            if projection
            else nn.Identity()
        )
        self.out_norm = ChannelNorm(channels, initial_gain, standardize)

    @property
    def signature(self) -> str:
        return f"{super().signature} heads={self.heads}"

    def forward(self, tokens: Tensor) -> Tensor:
        mixed = attend_anywhere(tokens, self.affine().to(tokens.dtype), self.heads)
        return self.out_norm(self.projection(mixed))

    def affine(self) -> Tensor:
        """The three norms' parameters in the form that `attend_standardised` takes."""
        q, k, v = self.q_norm, self.k_norm, self.v_norm
        # The keys' gain moves to the queries. Their bias adds the same to all of a query's
        # scores, so its gradient is 0; distributed training still needs it to have one.
        key_gain = widen(k.weight) * self.score_scale
        query_bias = torch.addcmul(0 * k.bias, q.bias, key_gain)
        return torch.stack([q.weight * key_gain, query_bias, v.weight, v.bias])

    def extra_repr(self) -> str:
        return f"grid={self.grid}, heads={self.heads}"


def as_simple(shift: Any) -> SimpleShift | None:
    """The shift as a kernel can compute it in the module's place, if one can."""
    is_global = type(shift) is GlobalShift
    if not (is_global or (type(shift) is AttentionShift and not torch.is_grad_enabled())):
        return None
    # A module's own look-up of each would take longer than a launch.
    norm, projection = shift._modules["out_norm"], shift._modules["projection"]
    gain, bias = norm._parameters.get("weight"), norm._parameters.get("bias")
    is_plain = type(norm) is ChannelNorm and norm.standardize and type(projection) is nn.Identity
    if not is_plain or gain is None or bias is None or gain.dtype != torch.float32:
        return None
    attention = () if is_global else (shift.affine(), shift.heads)
    return SimpleShift(gain, bias, NORM_EPS, *attention)
