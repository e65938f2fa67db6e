"""Hands each job to its Numba kernel."""

from collections.abc import Sequence
from typing import Any

import numba
import torch
from torch import Tensor

from ..jobs import Banding, Extents, Fold, SimpleShift, Sweep, Unfold
from . import folds, inference, sweeps
from .attention import FusedAttention
from .launch import Kernel
from .simd import LANES

NAME = f"Numba {numba.__version__}"
_CHANNELS_LAST_BAND = 1024


def sweep(job: Sweep) -> Sweep:
    x = job.first
    samples, channels = x.shape[:2]
    walk, layout = _plan(job)
    job = job.with_room_for_sums(layout, parts=layout.bands if walk == sweeps.BANDS else 1)
    sweeps.sweep_kernel(job.op, x.dtype, walk)(
        (*job, *layout, samples, channels),
        tasks=samples * sweeps.tasks_per_sample.py_func(walk, channels, layout.bands),
        work=x.numel(),
        scratch=sweeps.scratch_size(layout) if walk == sweeps.PATCHED_PLANES else 0,
    )
    return job.with_bands_added(layout)


def infer(job: Sweep, norms: Sequence[Any], shift: SimpleShift) -> bool:
    x, threads = job.first, torch.get_num_threads()
    samples, channels = x.shape[:2]
    if samples % threads and samples < 8 * threads:  # Some threads would be left idle.
        return False
    walk, layout = _plan(job)
    fields: list[Any] = [*shift]
    for norm in (*norms, None)[:2]:
        fields += (
            [None] * 5
            if norm is None
            else [norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.eps]
        )
    count = layout.bands * layout.columns if layout.is_patched else 1
    inference.inference_kernel(x.dtype, walk)(
        (*fields, *job, *layout, samples, channels, x.element_size(), count, None),
        tasks=samples,
        work=x.numel(),
        scratch=inference.scratch_size(layout, channels, shift.heads),
    )
    return True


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


def _plan(job: Sweep) -> tuple[int, Banding]:
    x = job.first
    if not x.is_contiguous():
        return sweeps.BANDS, Banding.of(x, job.grid, _CHANNELS_LAST_BAND)
    layout = Banding.of(x, job.grid, x.shape[2] * x.shape[3])
    return sweeps.PATCHED_PLANES if layout.is_patched else sweeps.WHOLE_PLANES, layout
