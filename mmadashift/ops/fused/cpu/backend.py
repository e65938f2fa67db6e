"""Binds each Numba kernel to a plan."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numba
import torch
from torch import Tensor

from ..plan import GLOBAL, KERNELS, Form, Plan, SimpleShift
from . import inference, norms, tokens, walks
from .attention import FusedAttention
from .job import FIELDS, FLOATS, SIZES
from .launch import Kernel, private
from .maps import PASSES
from .simd import BFLOAT16, FLOAT16, FLOAT32

NAME = f"Numba {numba.__version__}"
_KINDS: dict[torch.dtype, Any] = {
    torch.float32: FLOAT32,
    torch.float16: FLOAT16,
    torch.bfloat16: BFLOAT16,
}
_CHANNELS_LAST_BAND = 512
_INFERENCE = f"x s sharpness bounds ramp {KERNELS['statistics'].partition('shared')[2]} gain bias eps affine heads y element_size"
attend = FusedAttention.apply


def band_size(form: Form) -> int:
    return _CHANNELS_LAST_BAND if form.is_channels_last else form.shape[2] * form.shape[3]


def bind(kernel: str, plan: Plan) -> Callable[..., None]:
    form, banding, samples, channels = plan.form, plan.banding, plan.samples, plan.channels
    if kernel not in PASSES:
        tasks = 1 if hasattr(norms, kernel) else samples
        work = samples * (plan.patches + banding.bands) * channels
        return _bound(
            partial(_small_kernel, kernel), KERNELS[kernel], plan, tasks, work, 3 * channels
        )
    walk = _walk(plan)
    tasks = samples * walks.tasks_per_sample.py_func(walk, channels, banding.bands)
    scratch = walks.scratch_size.py_func(walk, banding.bands, banding.width)
    curve = 0 if kernel in ("moments", "write_gradients") else form.curve
    compiled = partial(_map_kernel, PASSES.index(kernel), form.dtype, curve, walk)
    run = _bound(
        compiled, KERNELS[kernel], plan, tasks, samples * channels * banding.pixels, scratch
    )
    if kernel != "moments" or not (plan.has_norm and samples):
        return run
    # All threads read the pivots.
    set_pivots = _bound(partial(_pivot_kernel, form.dtype, walk), KERNELS[kernel], plan, 1, 0, 0)
    return lambda *arguments: set_pivots(*arguments) or run(*arguments)


def infer(
    plan: Plan, operands: Sequence[Any], norms: Sequence[Any], shift: SimpleShift, y: Tensor
) -> bool:
    threads, walk = torch.get_num_threads(), _walk(plan)
    if plan.samples % threads and plan.samples < 8 * threads:  # Some threads would be left idle.
        return False
    scratch = inference.scratch_size(walk, plan.banding, plan.patches, plan.channels, shift.heads)
    run = _bound(
        partial(_inference_kernel, y.dtype, walk),
        _INFERENCE,
        plan,
        plan.samples,
        y.numel(),
        scratch,
    )
    run(*operands, *norms, *shift, y, y.element_size())
    return True


def _bound(
    compiled: Callable[[], Kernel], names: str, plan: Plan, tasks: int, work: int, scratch: int
) -> Callable[..., Any]:
    form, places = plan.form, _places(names)
    sizes = [*plan.banding, plan.samples, plan.channels, plan.patches, form.x_norm, form.s_norm]
    blank = [*sizes, plan.has_tokens, form.source == GLOBAL, *[0] * (len(FIELDS) - len(SIZES))]

    def run(*arguments: Any) -> None:
        values = blank.copy()
        for place, argument in zip(places, arguments, strict=True):
            values[place] = argument
        compiled()(values, tasks, work, scratch)

    return run


@cache
def _places(names: str) -> list[int]:
    return [FIELDS.index(name) for name in names.split()]


def _walk(plan: Plan) -> int:
    planes = walks.PATCHED_PLANES if plan.banding.is_patched else walks.WHOLE_PLANES
    return walks.BANDS if plan.form.is_channels_last else planes


@cache
def _small_kernel(name: str) -> Kernel:
    return Kernel(getattr(norms if hasattr(norms, name) else tokens, name), FIELDS, FLOATS)


@cache
def _pivot_kernel(dtype: torch.dtype, walk: int) -> Kernel:
    kind, is_channels_last = _KINDS[dtype], walk == walks.BANDS

    def pivots(job: Any, begin: int, end: int, scratch: int) -> None:
        norms.set_pivots(private(job), kind, is_channels_last)

    return Kernel(pivots, FIELDS, FLOATS, f"{kind.dtype}_{is_channels_last}")


@cache
def _map_kernel(step: int, dtype: torch.dtype, curve: int, walk: int) -> Kernel:
    kind = _KINDS[dtype]

    def over_map(job: Any, begin: int, end: int, scratch: int) -> None:
        walks.do_tasks(step, kind, curve, walk, private(job), begin, end, scratch)

    return Kernel(over_map, FIELDS, FLOATS, f"{PASSES[step]}_{kind.dtype}_{curve}_{walk}")


@cache
def _inference_kernel(dtype: torch.dtype, walk: int) -> Kernel:
    kind = _KINDS[dtype]

    def whole_site(job: Any, begin: int, end: int, scratch: int) -> None:
        inference.infer(kind, walk, private(job), begin, end, scratch)

    return Kernel(whole_site, FIELDS, FLOATS, f"{kind.dtype}_{walk}")
