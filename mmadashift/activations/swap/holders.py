"""What stands in an activation's place where a layer for maps cannot stand by itself."""

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from ..base import traced_call


class AsMap(nn.Module):
    """Shows a layer any tensor as a map (N, C, H, W). Tokens become one column of pixels."""

    def __init__(self, layer: nn.Module, batch_axis: int, channel_axis: int, ndim: int) -> None:
        super().__init__()
        self.layer = layer
        others = [axis for axis in range(ndim) if axis not in (batch_axis, channel_axis)]
        self.order = (batch_axis, channel_axis, *others)
        self.inverse = tuple(self.order.index(axis) for axis in range(ndim))

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, Proxy):
            return traced_call(self, x)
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
        if isinstance(x, Proxy):
            return traced_call(self, x)
        return self.layer(x.clone() if torch.is_grad_enabled() else x)
