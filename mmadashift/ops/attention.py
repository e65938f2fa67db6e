"""Attention among tokens (N, M, C), in heads of consecutive channels."""

import torch
from torch import Tensor
from torch.nn import functional

from .exporting import is_exporting, split_axis

NORM_EPS = 1e-6


def standardize(tokens: Tensor) -> Tensor:
    count = int(tokens.shape[-1])
    # ONNX's operator needs a gain, which torch 2.1 does not supply.
    gain, bias = (
        (tokens.new_ones(count), tokens.new_zeros(count)) if is_exporting() else (None, None)
    )
    return functional.layer_norm(tokens, (count,), gain, bias, eps=NORM_EPS)


def mix(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    """The queries come scaled. Plain products repeat exactly, and FLOP counters see them."""
    queries, keys, values = (
        split_axis(tokens, 2, heads).transpose(1, 2) for tokens in (queries, keys, values)
    )
    return ((queries @ keys.transpose(2, 3)).softmax(dim=3) @ values).transpose(1, 2).flatten(2)


def attend_standardised(tokens: Tensor, affine: Tensor, heads: int) -> Tensor:
    """Self-attention whose keys are the standardised tokens.

    `affine` (4, C) holds the gain and bias that make the queries, and those that make the values.
    """
    tokens = standardize(tokens)
    query_gain, query_bias, value_gain, value_bias = affine.unbind()
    mixed = mix(torch.addcmul(query_bias, tokens, query_gain), tokens, tokens, heads)
    # The weights sum to 1, so the values' gain and bias can come after them.
    return torch.addcmul(value_bias, mixed, value_gain)
