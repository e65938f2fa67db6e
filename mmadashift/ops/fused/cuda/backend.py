"""Binds each Triton kernel to a plan. Tiles go by the shape, so that sums repeat."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ...attention import attend_standardised
from ..plan import GLOBAL, LEARNING, Form, Plan, SimpleShift
from . import maps, norms, tokens

NAME = f"Triton {triton.__version__}"
_TILE_VALUES = 2048
# Enough to fill a large card several times, even with two images.
_PROGRAMS = 2048


@dataclass(frozen=True)
class Constants:
    """What a kernel is compiled for. A small kernel's tile has rows of sums in place of pixels."""

    channels: int
    is_channels_last: bool
    is_patched: bool
    x_norm: int
    s_norm: int
    curve: int
    has_tokens: bool
    is_global: bool
    reads_s: bool
    tile_pixels: int
    tile_channels: int
    # It divides the number of pixels, so that each NCHW plane begins with a whole vector.
    alignment: int

    def for_triton(self) -> "Constants":
        """Triton 3.6 takes no plain number from an attribute."""
        return replace(self, **{name: tl.constexpr(value) for name, value in vars(self).items()})


class Launch:
    """A kernel with its grid and sizes. After the first call it skips Triton's dispatch."""

    def __init__(self, kernel: Any, programs: int, sizes: Sequence[Any], warps: int) -> None:
        self.kernel, self.grid, self.sizes, self.warps = kernel, (programs, 1, 1), sizes, warps
        self.run: Callable[..., None] = self._first_run

    def launch(self, *arguments: Any) -> None:
        self.run(*arguments, *self.sizes)

    def _first_run(self, *arguments: Any) -> None:
        if self.grid[0]:  # A rank may have no samples.
            compiled = self.kernel[self.grid](*arguments, num_warps=self.warps)
            if compiled is not None:  # The interpreter compiles nothing.
                self.run = compiled[self.grid]


def band_size(form: Form) -> int:
    samples, channels, height, width = form.shape
    tile_pixels, tile_channels = _map_tile(form)
    tiles = triton.cdiv(height * width, tile_pixels)
    bands = triton.cdiv(_PROGRAMS, max(samples, 1) * triton.cdiv(channels, tile_channels))
    # AdaShift-B's shift adds a sample's bands in one program, so they must stay few.
    return triton.cdiv(tiles, min(bands, 64)) * tile_pixels


def bind(kernel: str, plan: Plan) -> Callable[..., None]:
    return launch_for(kernel, plan).launch


def launch_for(kernel: str, plan: Plan) -> Launch:
    form, banding, channels = plan.form, plan.banding, plan.channels
    reads_s = form.s_norm == LEARNING or bool(form.s_norm and plan.has_tokens)
    facts = (form.x_norm, form.s_norm, form.curve, plan.has_tokens, form.source == GLOBAL, reads_s)
    constants = Constants(channels, False, banding.is_patched, *facts, 1, 1, 1)
    wide, warps = triton.next_power_of_2(channels), 4
    sizes = [plan.samples, banding.pixels, banding.bands, plan.patches]
    module: Any
    if hasattr(maps, kernel):
        module, rows, (pixels, block) = maps, plan.samples * banding.bands, _map_tile(form)
        is_strided = form.is_channels_last or banding.is_patched
        alignment = 1 if is_strided else math.gcd(banding.pixels, 16 // form.dtype.itemsize)
        constants = replace(constants, is_channels_last=form.is_channels_last, alignment=alignment)
        sizes = [banding.pixels, banding.band_size, banding.width, banding.patch_width]
    elif hasattr(norms, kernel):
        module, rows, pixels, block = norms, 1, 128, 8
    elif kernel.startswith("global"):
        module, rows, pixels, block = tokens, plan.samples, max(8192 // wide, 1), wide
        pixels, warps = min(pixels, 64), 8
    else:
        module, rows = tokens, plan.samples * (plan.patches if kernel == "pool" else 1)
        pixels, block = 8, min(wide, 256)
    constants = replace(constants, tile_pixels=pixels, tile_channels=block)
    programs = rows * triton.cdiv(channels, block)
    return Launch(getattr(module, kernel), programs, (*sizes, constants.for_triton()), warps)


def _map_tile(form: Form) -> tuple[int, int]:
    """Its pixels and channels, one of a few pairs whatever the height and width are."""
    _, channels, height, width = form.shape
    wide = triton.next_power_of_2(channels)
    if form.grid > 1:
        area = triton.cdiv(height, form.grid) * triton.cdiv(width, form.grid)
        pixels = 1 if area == 1 else 4 if area <= 8 else 16
        return pixels, min(wide, 1024 // pixels)
    if form.is_channels_last:
        block = min(wide, 64)
        return _TILE_VALUES // block, block
    pixels = 512 if height * width > 2048 else 64
    return pixels, _TILE_VALUES // pixels


def infer(
    plan: Plan, operands: Sequence[Any], norms: Sequence[Any], shift: SimpleShift, y: Tensor
) -> bool:
    # A program for each sample would leave most of the card idle.
    return False


def attend(tokens: Tensor, affine: Tensor, heads: int) -> Tensor:
    if not torch.is_grad_enabled():
        return attend_standardised(tokens, affine, heads)
    return checkpoint(
        attend_standardised, tokens, affine, heads, use_reentrant=False, preserve_rng_state=False
    )
