"""The inputs of an activation, with the steps between convolution and activation still to do."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm


class Branch(NamedTuple):
    """A map, the norm and drop-path that it has yet to pass, and where it came from."""

    features: Tensor
    norm: nn.Module | None = None
    drop_path: nn.Module | None = None
    conv: nn.Conv2d | None = None
    conv_input: Tensor | None = None

    def evaluate(self) -> Tensor:
        x = self.features if self.norm is None else apply_norm(self.norm, self.features)
        return x if self.drop_path is None else self.drop_path(x)


def convolve(conv: nn.Conv2d, norm: nn.Module | None, x: Tensor) -> Branch:
    return Branch(conv(x), norm, conv=conv, conv_input=x)


def add_branches(main: Branch, shortcut: Branch | None) -> Tensor:
    return main.evaluate() if shortcut is None else main.evaluate() + shortcut.evaluate()


def apply_norm(norm: nn.Module, x: Tensor) -> Tensor:
    """Call `norm`. A BatchNorm given one value per channel uses its running statistics."""
    if x.numel() == x.shape[1] and isinstance(norm, _BatchNorm) and not spans_ranks(norm):
        return functional.batch_norm(
            x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps
        )
    return norm(x)


def spans_ranks(norm: nn.Module) -> bool:
    return isinstance(norm, nn.SyncBatchNorm) and torch.distributed.is_initialized()
