"""Hands each job to its Triton kernel. Tile sizes are fixed: tuning would change sums' order."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ... import attention
from ..jobs import Banding, Extents, Fold, SimpleShift, Sweep, Unfold
from .folds import BLOCK_CHANNELS, fold_kernel, unfold_kernel
from .sweeps import sweep_kernel

NAME = f"Triton {triton.__version__}"
# Channels and pixels of a tile, by (is_patched, is_channels_last). Triton's matrix product, which
# sums the patches, needs at least 16 of each.
_TILES = {
    (False, False): (8, 64),
    (False, True): (64, 16),
    (True, False): (16, 32),
    (True, True): (64, 16),
}
# Short enough that two images fill the card.
_BAND_SIZE = {False: 2048, True: 256}


def sweep(job: Sweep) -> Sweep:
    x = job.first
    samples, channels = x.shape[:2]
    is_last = not x.is_contiguous()
    layout = Banding.of(x, job.grid, _BAND_SIZE[is_last])
    job = job.with_room_for_sums(layout, parts=layout.bands)
    block_channels, block_pixels = _TILES[layout.is_patched, is_last]
    _launch(
        sweep_kernel,
        samples * layout.bands * -(-channels // block_channels),
        *job[2:],
        samples,
        channels,
        *layout[1:],
        job.op,
        layout.is_patched,
        is_last,
        block_channels,
        block_pixels,
        max(16, 1 << (job.grid - 1).bit_length()),
    )
    return job.with_bands_added(layout)


def infer(job: Sweep, norms: Sequence[Any], shift: SimpleShift) -> bool:
    # A program for each sample would leave most of the card idle.
    return False


def fold(job: Fold) -> None:
    _small_step(fold_kernel, job)


def unfold(job: Unfold) -> None:
    _small_step(unfold_kernel, job)


def attend(tokens: Tensor, affine: Tensor, heads: int) -> Tensor:
    if not torch.is_grad_enabled():
        return attention.attend(tokens, affine, heads)
    return checkpoint(
        attention.attend, tokens, affine, heads, use_reentrant=False, preserve_rng_state=False
    )


def _small_step(kernel: Any, job: Fold | Unfold) -> None:
    sizes = Extents.of(job)
    _launch(kernel, -(-sizes.channels // BLOCK_CHANNELS.value), *job, *sizes)


def _launch(kernel: Any, programs: int, *arguments: Any) -> None:
    # Triton launches on the current device, whichever holds the tensors.
    with torch.cuda.device_of(arguments[0]):
        kernel[(programs,)](*arguments)
