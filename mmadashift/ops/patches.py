"""Between a map (N, C, H, W) and one token per patch (N, M, C), in row-major order."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .exporting import is_exporting


class Patches(NamedTuple):
    """A map's size and its patches' size. Patches at the bottom and right edge may be short."""

    map_height: int
    map_width: int
    height: int
    width: int

    @classmethod
    def of(cls, x: Tensor, grid: int) -> "Patches":
        """Cut a map into at most `grid` rows and columns."""
        height, width = int(x.shape[2]), int(x.shape[3])
        return cls(height, width, -(-height // grid), -(-width // grid))

    @property
    def rows(self) -> int:
        return -(-self.map_height // self.height)

    @property
    def columns(self) -> int:
        return -(-self.map_width // self.width)


def pool_patches(x: Tensor, grid: int) -> Tensor:
    """Average each patch over its real pixels. Adaptive pooling's windows would overlap."""
    if grid == 1:
        return x.mean(dim=(2, 3))[:, None]
    if is_exporting():
        rows, columns = (_membership(size, grid, x) for size in x.shape[2:])
        rows, columns = (each / each.sum(dim=1, keepdim=True) for each in (rows, columns))
        return (rows @ (x @ columns.T)).flatten(2).transpose(1, 2)
    patches = Patches.of(x, grid)
    means = functional.avg_pool2d(x, (patches.height, patches.width), ceil_mode=True)
    return means.flatten(2).transpose(1, 2)


def spread_patches(tokens: Tensor, x: Tensor, grid: int) -> Tensor:
    """Give each pixel of `x` its patch's token, in a shape that broadcasts against `x`."""
    if grid == 1:
        return tokens.transpose(1, 2)[..., None]
    if is_exporting():
        rows, columns = (_patch_numbers(size, grid, x) for size in x.shape[2:])
        return tokens.transpose(1, 2)[:, :, rows[:, None] * (columns[-1] + 1) + columns]
    patches = Patches.of(x, grid)
    cells = tokens.transpose(1, 2).unflatten(2, (patches.rows, 1, patches.columns, 1))
    pixels = cells.expand(-1, -1, -1, patches.height, -1, patches.width).flatten(4).flatten(2, 3)
    return pixels[:, :, : patches.map_height, : patches.map_width]


def _patch_numbers(size: int, grid: int, like: Tensor) -> Tensor:
    """The patch of each position along one side. ONNX's pooling has windows of a fixed size."""
    return torch.arange(size, device=like.device) // ((size + grid - 1) // grid)


def _membership(size: int, grid: int, like: Tensor) -> Tensor:
    numbers = _patch_numbers(size, grid, like)
    patches = torch.arange(numbers[-1] + 1, device=like.device)  # type: ignore[call-overload]
    return (patches[:, None] == numbers).to(like.dtype)


def per_channel(values: Tensor) -> Tensor:
    """One value per channel, in a shape that broadcasts against a map."""
    return values[:, None, None]
