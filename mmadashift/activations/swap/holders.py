"""What stands in an activation's place where a layer for maps cannot stand by itself."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError
from ...ops.branches import Branch, add_branches
from ...ops.exporting import is_compiling
from ..base import Activation

# A function's name, a line in it, and the number of channels there.
CallSite = tuple[str, int, int]


class Foreign(Activation):
    """Any elementwise module, with a record in checkpoints."""

    def __init__(self, channels: int, module: nn.Module) -> None:
        super().__init__(channels)
        self.module = module

    @property
    def signature(self) -> str:
        return type(self.module).__name__

    def activate(self, main: Branch, shortcut: Branch | None) -> Tensor:
        return self.module(add_branches(main, shortcut))


class AsMap(nn.Module):
    """Shows a layer any tensor as a map (N, C, H, W). Tokens become one column of pixels."""

    def __init__(self, layer: Activation, batch_axis: int, channel_axis: int, ndim: int) -> None:
        super().__init__()
        self.layer = layer
        others = [axis for axis in range(ndim) if axis not in (batch_axis, channel_axis)]
        self.order = (batch_axis, channel_axis, *others)
        self.inverse = tuple(self.order.index(axis) for axis in range(ndim))

    def forward(self, x: Tensor) -> Tensor:
        moved = x.permute(self.order)
        if moved.ndim == 2:
            y = self.layer(moved[:, :, None, None]).flatten(1)
        elif moved.ndim == 3:
            y = self.layer(moved.unsqueeze(3)).flatten(2)
        elif moved.ndim == 4:
            y = self.layer(moved)
        else:
            y = self.layer(moved.flatten(2, -2)).reshape(moved.shape)
        y = y.permute(self.inverse)
        # Later code may take a view of it.
        return y.contiguous() if self.order[0] else y


class OnCopy(nn.Module):
    """Gives a layer its own copy of an input that the model goes on to change."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.clone() if torch.is_grad_enabled() else x)


class PerCall(nn.Module):
    """For a module that its owner calls at several places: a layer for each.

    The calling line tells them apart, since gradient checkpointing repeats calls in any order.
    A compiler has no such line to show, and there the calls are counted.
    """

    def __init__(
        self,
        owner: nn.Module,
        layers: dict[CallSite, nn.Module],
        calls: Sequence[CallSite],
        channel_axes: dict[CallSite, int],
        stock: nn.Module,
    ) -> None:
        super().__init__()
        self.calls = nn.ModuleList(layers.values())
        self.stock = stock
        self._indices = {site: index for index, site in enumerate(layers)}
        self._axes = channel_axes
        self._schedule = [self._indices.get(site) for site in calls]
        self._turn = 0
        owner.register_forward_pre_hook(_restart_calls)

    def forward(self, x: Tensor) -> Tensor:
        index = self._schedule[self._turn] if is_compiling() else self._index_of(x)
        self._turn = (self._turn + 1) % len(self._schedule)
        return self.stock(x) if index is None else self.calls[index](x)

    def _index_of(self, x: Tensor) -> int | None:
        line = calling_line()
        for site, axis in self._axes.items():
            if site[:2] == line and axis < x.ndim and site[2] == x.shape[axis]:
                return self._indices.get(site)
        if self.training:  # The example ran in evaluation mode, and did not come this way.
            return None
        raise InputError(
            f"{line[0]} calls a swapped activation at a place or width that the example input "
            "did not reach. Swap with an example that does."
        )


def calling_line() -> tuple[str, int]:
    """Where the module that asks was called, in terms that survive moving the file."""
    frame: Any = sys._getframe(1)
    while frame.f_globals["__name__"].startswith((__package__, "torch.nn.modules.module")):
        frame = frame.f_back
    return frame.f_code.co_name, frame.f_lineno - frame.f_code.co_firstlineno


def _restart_calls(owner: nn.Module, inputs: Any) -> None:
    for child in owner.children():
        if isinstance(child, PerCall):
            child._turn = 0
