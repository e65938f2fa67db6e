"""The inputs of an activation, with the steps between convolution and activation still to do."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from .torch_private import has_hooks


class Branch(NamedTuple):
    """A map, the norm and drop-path that it has yet to pass, and where it came from."""

    features: Tensor
    norm: nn.Module | None = None
    drop_path: nn.Module | None = None
    conv: nn.Conv2d | None = None
    conv_input: Tensor | None = None
    # Nobody else holds `features`, so inference may write over them.
    is_disposable: bool = False

    def evaluate(self) -> Tensor:
        x = self.features if self.norm is None else apply_norm(self.norm, self.features)
        return x if self.drop_path is None else self.drop_path(x)


def convolve(conv: nn.Conv2d, norm: nn.Module | None, x: Tensor) -> Branch:
    """Run the convolution, and return a branch for one activation to use up."""
    return Branch(conv(x), norm, conv=conv, conv_input=x, is_disposable=not has_hooks(conv))


def add_branches(main: Branch, shortcut: Branch | None = None) -> Tensor:
    x = main.evaluate()
    if shortcut is None:
        return x
    other = shortcut.evaluate()
    if isinstance(x, Proxy):
        return x + other
    # In place, as the stock blocks do, where the norm has made a tensor of our own.
    is_ours = isinstance(main.norm, _BatchNorm) and (x.shape, x.dtype) == (other.shape, other.dtype)
    return x.add_(other) if is_ours else x + other


def apply_norm(norm: nn.Module, x: Tensor) -> Tensor:
    """Call `norm`. A BatchNorm given one value per channel uses its running statistics."""
    if isinstance(x, Proxy):
        return norm(x)
    if x.numel() == x.shape[1] and isinstance(norm, _BatchNorm) and not spans_ranks(norm):
        return functional.batch_norm(
            x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps
        )
    # A deferring norm has been called already, and would only defer again.
    return getattr(norm, "normalise", norm)(x)


def spans_ranks(norm: nn.Module | None) -> bool:
    return (
        isinstance(norm, nn.SyncBatchNorm)
        and torch.distributed.is_initialized()
        and torch.distributed.get_world_size(norm.process_group) > 1
    )
