"""Hands each job to its Numba kernel."""

import numba
from torch import Tensor

from ..jobs import Banding, Extents, Fold, Sweep, Unfold
from . import folds
from .attention import FusedAttention
from .launch import Kernel
from .simd import LANES
from .sweeps import sweep_kernel

NAME = f"Numba {numba.__version__}"
_CHANNELS_LAST_BAND = 1024


def sweep(job: Sweep) -> Sweep:
    x = job.first
    samples, channels, height, width = x.shape
    is_last = not x.is_contiguous()
    layout = Banding.of(x, job.grid, _CHANNELS_LAST_BAND if is_last else height * width)
    job = job.with_room_for_sums(layout, parts=layout.bands if is_last else 1)
    has_lines = layout.is_patched and not is_last
    tasks = layout.bands if is_last else -(-channels // LANES) if has_lines else channels
    scratch = 3 * LANES * (layout.bands * width + 2 * LANES) if has_lines else 0
    kernel = sweep_kernel(job.op, x.dtype, is_last, has_lines)
    kernel((*job, *layout, samples, channels), samples * tasks, x.numel(), scratch)
    return job.with_bands_added(layout)


def fold(job: Fold) -> None:
    _small_step(folds.fold_kernel(), job)


def unfold(job: Unfold) -> None:
    _small_step(folds.unfold_kernel(), job)


def attend(tokens: Tensor, affine: Tensor, heads: int) -> Tensor:
    return FusedAttention.apply(tokens, affine, heads)


def _small_step(kernel: Kernel, job: Fold | Unfold) -> None:
    sizes = Extents.of(job)
    work = sizes.channels * (sizes.parts + sizes.samples * sizes.patches)
    kernel((*job, *sizes), -(-sizes.channels // LANES), work)
