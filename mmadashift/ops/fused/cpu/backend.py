"""Binds each kernel to a plan."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numba
import torch
from torch import Tensor

from ..plan import GLOBAL, KERNELS, Form, Plan, SimpleShift
from . import inference, norms, tokens, walks
from .attention import FusedAttention
from .job import FIELDS
from .launch import Kernel, private
from .maps import PASSES, Pass
from .simd import BFLOAT16, FLOAT16, FLOAT32

NAME = f"Numba {numba.__version__}"
_KINDS: Any = {torch.float32: FLOAT32, torch.float16: FLOAT16, torch.bfloat16: BFLOAT16}
_CHANNELS_LAST_BAND = 512
_INFERENCE = "x s sharpness bounds ramp coefficients gain bias eps affine heads y element_size"
attend = FusedAttention.apply


def band_size(form: Form) -> int:
    return _CHANNELS_LAST_BAND if form.is_channels_last else form.shape[2] * form.shape[3]


def bind(kernel: str, plan: Plan) -> Callable[..., None]:
    if hasattr(norms, kernel):
        return partial(getattr(norms, kernel), plan)
    banding, walk, names = plan.banding, _walk(plan), KERNELS[kernel]
    if kernel not in PASSES:
        rows = plan.patches + banding.bands
        return _Bound(plan, (kernel,), names, 1, rows, plan.channels)
    curve = plan.form.curve if kernel in ("activate", "gradient_sums") else 0
    tasks = walks.tasks_per_sample.py_func(walk, plan.channels, banding.bands)
    scratch = walks.scratch_size.py_func(walk, banding.bands, banding.width)
    variant = kernel, plan.form.dtype, walk, curve
    run = _Bound(plan, variant, names, tasks, banding.pixels, scratch)

    def moments(*arguments: Any) -> None:
        norms.set_pivots(plan, *arguments[:3], arguments[6:])  # type: ignore[call-arg]
        run(*arguments[:6])

    return moments if kernel == "moments" else run


def infer(plan: Plan, maps: Sequence[Any], of_norms: Any, shift: SimpleShift, y: Tensor) -> bool:
    threads, walk = torch.get_num_threads(), _walk(plan)
    if plan.samples % threads and plan.samples < 8 * threads:  # Some threads would be left idle.
        return False
    norms.set_pivots(plan, y, y, coefficients := plan.new_coefficients(), of_norms)
    scratch = inference.scratch_size(walk, plan.banding, plan.patches, plan.channels, shift.heads)
    run = _Bound(plan, ("infer", y.dtype, walk), _INFERENCE, 1, plan.banding.pixels, scratch)
    run(*maps, coefficients, *shift, y, y.element_size())
    return True


class _Bound:
    """A kernel with a plan's sizes. Each sample has `tasks`, and `rows` of C values to touch."""

    def __init__(self, plan: Plan, variant: Any, names: str, tasks: int, rows: int, scratch: int):
        form, self.variant = plan.form, variant
        self.sizes = [*plan.banding, *form.shape[:2], plan.patches, form.x_norm, form.s_norm]
        self.sizes += [plan.has_tokens, form.source == GLOBAL]
        self.places = [FIELDS.index(name) for name in names.split() if name in FIELDS]
        self.extent = plan.samples * tasks, plan.samples * rows * plan.channels, scratch

    def __call__(self, *arguments: Any) -> None:
        values = self.sizes + [0] * (len(FIELDS) - len(self.sizes))
        for place, argument in zip(self.places, arguments, strict=True):
            values[place] = argument
        _compiled(*self.variant)(values, *self.extent)


def _walk(plan: Plan) -> int:
    planes = walks.PATCHED_PLANES if plan.banding.is_patched else walks.WHOLE_PLANES
    return walks.BANDS if plan.form.is_channels_last else planes


@cache
def _compiled(name: str, dtype: Any = torch.float32, walk: int = 0, curve: int = 0) -> Kernel:
    kind, step = _KINDS[dtype], PASSES.index(name) if name in PASSES else 0

    def over_map(job: Any, begin: int, end: int, scratch: int) -> None:
        walks.do_tasks(Pass(step, kind, curve), walk, private(job), begin, end, scratch)

    def whole_site(job: Any, begin: int, end: int, scratch: int) -> None:
        inference.infer(kind, walk, private(job), begin, end, scratch)

    function = over_map if name in PASSES else getattr(tokens, name, whole_site)
    return Kernel(function, FIELDS, f"{name}_{kind.dtype}_{walk}_{curve}")
