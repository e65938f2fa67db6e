"""Activations compute in at least single precision: sums over a map overflow fp16."""

from contextlib import AbstractContextManager

import torch
from torch import Tensor


def widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    return torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False)
