"""AdaShift-B's site as two torch operators, which torch.compile keeps in its graph."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from . import passes
from .passes import Operands
from .plan import (
    ABSENT,
    BACKENDS,
    GATE,
    GLOBAL,
    LEARNING,
    PER_BRANCH,
    PER_SAMPLE,
    RAW,
    Form,
    Plan,
    plan_for,
)
from .site import Inputs, Pointwise, dense

# x and s, each norm's weight and bias, and the shift's gain and bias come first in both.
_NORMS = "Tensor? x_weight, Tensor? x_bias, Tensor? s_weight, Tensor? s_bias"
_SHARED = "Tensor? sample_scale, Tensor sharpness, Tensor? bounds, Tensor? ramp, int[] kinds"
_RUNNING = "Tensor? x_mean, Tensor? x_var, Tensor? s_mean, Tensor? s_var"
_FORWARD = (
    f"(Tensor x, Tensor? s, {_NORMS}, Tensor gain, Tensor bias, {_SHARED}, {_RUNNING}, "
    "float[] numbers) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
)
_BACKWARD = (
    f"(Tensor x, Tensor? s, Tensor gain, {_SHARED}, Tensor coefficients, Tensor x_means, "
    "Tensor s_means, Tensor values, Tensor upstream, float eps) -> (Tensor, Tensor, Tensor)"
)


def run_as_operator(inputs: Inputs, pointwise: Pointwise) -> Tensor:
    fields, x, s, norms, sample_scale, _, _ = inputs
    form = Form(*fields)
    gain, bias, eps, _, _ = pointwise.simple_shift
    own, other = norms[:7], norms[7:]
    y, *_, running = torch.ops.mmadashift.site(
        *(x, s, *own[:2], *other[:2], gain, bias, sample_scale, *pointwise.constants),
        [int(form.is_channels_last), form.x_norm, form.s_norm],
        *(*own[2:4], *other[2:4], [eps, *own[5:], *other[5:]]),
    )
    # An operator with a gradient may not change its inputs.
    for index, (kind, norm) in enumerate([(form.x_norm, own), (form.s_norm, other)]):
        if kind == LEARNING:
            norm[2].copy_(running[2 * index].detach())
            norm[3].copy_(running[2 * index + 1].detach())
            norm[4].add_(1)
    return y


def _planned(x: Tensor, s: Any, options: Any) -> tuple[Plan, Tensor, Any]:
    sample_scale, _, bounds, ramp, (is_last, x_norm, s_norm) = options
    drops, has_bounds, has_ramp = (each is not None for each in (sample_scale, bounds, ramp))
    facts = (bool(is_last), x_norm, s_norm, False, drops, GATE, GLOBAL, 1, has_bounds, has_ramp)
    backend = import_module(BACKENDS[x.device.type])
    plan = plan_for(backend, x.shape, x.dtype, x.device, *facts)
    return (
        plan,
        dense(x, x.dtype, plan.layout),
        None if s is None else dense(s, x.dtype, plan.layout),
    )


@torch.library.custom_op("mmadashift::site", mutates_args=(), schema=_FORWARD)
def _site(x: Tensor, s: Any, *rest: Any) -> tuple[Tensor, ...]:
    (gain, bias), options, (eps, *numbers) = rest[4:6], rest[6:11], rest[-1]
    plan, x, s = _planned(x, s, options)
    running, norms = plan.new_gradients()[:4], []
    for index, kind in enumerate((plan.form.x_norm, plan.form.s_norm)):
        pair = slice(2 * index, 2 * index + 2)
        statistics, steps = rest[11:15][pair], None
        if kind == LEARNING:
            statistics = torch.stack(statistics, out=running[pair]).unbind()
            steps = x.new_empty((), dtype=torch.long)
        norms += [*rest[:4][pair], *statistics, steps, *numbers[pair]]
    with torch.cuda.device_of(x):
        pooled = passes.normalise(plan, x, s, norms, options[0], None)
        values, y = passes.global_shift(plan, pooled, gain, bias, eps), torch.empty_like(x)
        plan.activate(x, s, pooled.coefficients, options[0], values, *options[1:4], None, y)
    s_means = values.new_empty(0) if s is None else pooled.s_means
    return y, pooled.coefficients, pooled.x_means, s_means, values, running  # type: ignore[return-value]


@torch.library.custom_op("mmadashift::site_backward", mutates_args=(), schema=_BACKWARD)
def _site_backward(x: Tensor, s: Any, gain: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    options, (coefficients, x_means, s_means, values, upstream, eps) = rest[:5], rest[5:]
    plan, x, s = _planned(x, s, options)
    operands = Operands(x, s, coefficients, options[0], values, *options[1:4], None)  # type: ignore[call-arg]
    means, upstream = (
        (x_means, None if s is None else s_means),
        dense(upstream, x.dtype, plan.layout),
    )
    of_x, of_s, gradients = passes.global_backward(plan, operands, upstream, means, gain, eps, None)
    return of_x, x.new_empty(0) if s is None else of_s, gradients


def _like(x: Tensor, kinds: list[int]) -> Tensor:
    return torch.empty_like(
        x, memory_format=torch.channels_last if kinds[0] else torch.contiguous_format
    )


def _rows(x: Tensor, *leading: Any) -> Tensor:
    return x.new_empty(*leading, x.shape[1], dtype=torch.float32)


@_site.register_fake
def _(x: Tensor, s: Any, *rest: Any) -> tuple[Tensor, ...]:
    x_means, s_means, values = (_rows(x, x.shape[0], 1) for _ in range(3))
    s_means = values.new_empty(0) if s is None else s_means
    return _like(x, rest[10]), _rows(x, 2 * PER_BRANCH), x_means, s_means, values, _rows(x, 4)


@_site_backward.register_fake
def _(x: Tensor, s: Any, gain: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return (
        _like(x, rest[4]),
        x.new_empty(0) if s is None else _like(x, rest[4]),
        _rows(x, PER_SAMPLE),
    )


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.kinds, ctx.eps, ctx.count = inputs[12], inputs[-1][0], len(inputs)
    ctx.save_for_backward(*inputs[:2], inputs[6], *inputs[8:12], *output[1:5])
    ctx.mark_non_differentiable(*output[1:])


def _backward(ctx: Any, upstream: Tensor, *_: Any) -> tuple[Any, ...]:
    saved, (_is_last, x_norm, s_norm) = ctx.saved_tensors, ctx.kinds
    of_x, of_s, gradients = torch.ops.mmadashift.site_backward(
        *saved[:7], ctx.kinds, *saved[7:], upstream, ctx.eps
    )
    rows = gradients.unbind()
    of_norms = [
        *(rows[2:4] if x_norm > RAW else [None] * 2),
        *(rows[4:] if s_norm > RAW else [None] * 2),
    ]
    found = (of_x, None if s_norm == ABSENT else of_s, *of_norms, *rows[:2])
    return *found, *[None] * (ctx.count - len(found))


_site.register_autograd(_backward, setup_context=_keep)
