"""ACON (Ma et al., CVPR 2021): a smooth maximum of two learned lines, p1 x and p2 x."""

import torch
from torch import Tensor, nn

from ...ops.branches import apply_norm
from ...ops.patches import per_channel
from ...ops.precision import widen
from ..base import Activation, filled
from ..token_layers import Projection


class _Acon(Activation):
    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.p1, self.p2 = (nn.Parameter(torch.randn(channels)) for _ in range(2))

    def sharpness(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def formula(self, x: Tensor) -> Tensor:
        gap = per_channel(self.p1 - self.p2) * x
        return gap * torch.sigmoid(self.sharpness(x) * gap) + per_channel(self.p2) * x


class AconC(_Acon):
    """The sharpness is one parameter per channel."""

    def __init__(self, channels: int, inplace: bool = False) -> None:
        super().__init__(channels)
        self.beta = filled(channels, 1)

    def sharpness(self, x: Tensor) -> Tensor:
        return per_channel(self.beta)


class MetaAconC(_Acon):
    """The sharpness comes from the map's mean. At batch 1 its norms use running statistics."""

    def __init__(self, channels: int, inplace: bool = False) -> None:
        super().__init__(channels)
        hidden = max(16, channels // 16)
        self.fc1 = Projection(channels, hidden, bias=True, std=channels**-0.5)
        self.bn1 = nn.BatchNorm2d(hidden)
        self.fc2 = Projection(hidden, channels, bias=True, std=hidden**-0.5)
        self.bn2 = nn.BatchNorm2d(channels)

    def sharpness(self, x: Tensor) -> Tensor:
        for projection, norm in ((self.fc1, self.bn1), (self.fc2, self.bn2)):
            projected = projection(x.mean(dim=(2, 3)))[:, :, None, None]
            x = widen(apply_norm(norm, projected.to(norm.weight.dtype)))
        return torch.sigmoid(x)
