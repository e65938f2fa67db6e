"""The order of a site's kernels, without autograd.

Pooling is linear, so one pass over the maps gives both BatchNorm's statistics and the patch means
of its output. A second writes y. Backward, one pass gives every sum that BatchNorm and the shift
need, and a second writes the gradients. Neither u nor the gate is ever stored.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from .plan import BANDS_AT, MERGING_MODULE, PER_BAND, RAW, Plan


class Operands(NamedTuple):
    """What y is computed from."""

    x: Tensor
    s: Tensor | None
    coefficients: Tensor
    # Drop-path's factor for each sample of the main branch.
    sample_scale: Tensor | None
    # p, for each patch or each channel.
    values: Tensor | None
    sharpness: Tensor | None
    # The slope of a closed gate, and y's ceiling.
    bounds: Tensor | None
    # Above a half, the sigmoid gives way to Hardswish's straight ramp.
    ramp: Tensor | None
    # For POWER, 1/Γ(2-p). For TABLE, what `curve_tables.tabulate` gives.
    table: Tensor | None


class Pooled(NamedTuple):
    """What the shift is computed from."""

    coefficients: Tensor
    sums: Tensor
    x_means: Tensor | None
    s_means: Tensor | None
    sample_scale: Tensor | None


def normalise(
    plan: Plan,
    x: Tensor,
    s: Tensor | None,
    norms: Sequence[Any],
    sample_scale: Tensor | None,
    group: Any,
) -> Pooled:
    """Also updates the running statistics. `group` has the ranks of a SyncBN."""
    coefficients, sums = plan.new_coefficients(), plan.new_sums()
    x_means = s_means = None
    if plan.has_tokens:
        x_means, s_means = plan.new_tokens(), None if s is None else plan.new_tokens()
    if plan.has_tokens or plan.learns:
        plan.moments(x, s, coefficients, sums, x_means, s_means, *norms)
    if group is not None:
        shared = plan.new_shared()
        plan.statistics(coefficients, sums, shared, *norms)
        distributed.all_reduce(shared, group=group)
        plan.shared_statistics(coefficients, None, shared, *norms)
    elif plan.learns or (plan.has_norm and not plan.has_tokens):
        plan.statistics(coefficients, sums, None, *norms)
    return Pooled(coefficients, sums, x_means, s_means, sample_scale)


def global_shift(plan: Plan, pooled: Pooled, gain: Tensor, bias: Tensor, eps: float) -> Tensor:
    values = plan.new_tokens()
    plan.global_shift(*pooled, gain, bias, eps, values)
    return values


def tokens_of(plan: Plan, pooled: Pooled) -> list[Any]:
    """The patch means (N, M, C) of u, or of each normalised branch."""
    form = plan.form
    if plan.banding.is_patched and form.x_norm == RAW and not (form.s_norm or form.drops_paths):
        return [pooled.x_means]
    tokens = [plan.new_tokens() for _ in range(1 + (form.source == MERGING_MODULE))]
    plan.pool(*pooled, *[*tokens, None][:2])
    return tokens


def global_backward(
    plan: Plan,
    operands: Operands,
    upstream: Tensor,
    means: Sequence[Any],
    gain: Tensor,
    eps: float,
    group: Any,
) -> tuple[Tensor, Any, Tensor]:
    """The gradients of x and s, and the rows of `gradients`."""
    sums, of_x, of_tokens = plan.new_sums(), torch.empty_like(operands.x), plan.new_tokens()
    plan.gradient_sums(*operands, None, upstream, sums, None, of_x)
    plan.global_shift_backward(
        operands.coefficients, sums, *means, operands.sample_scale, gain, eps, of_tokens
    )
    return finish_backward(plan, operands, upstream, sums, (of_tokens, None), of_x, group)


def begin_backward(
    plan: Plan, operands: Operands, upstream: Tensor, table_slope: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """For any other source of p. Returns the sums, room for x's gradient, and that of a shift."""
    sums, of_x = plan.new_sums(), torch.empty_like(operands.x)
    of_values = plan.new_tokens() if plan.banding.is_patched else None
    plan.gradient_sums(*operands, table_slope, upstream, sums, of_values, of_x)
    if plan.has_tokens and of_values is None:
        by_band = sums[
            BANDS_AT : BANDS_AT + PER_BAND * plan.samples * plan.banding.bands : PER_BAND
        ]
        of_values = by_band.unflatten(0, (plan.samples, plan.banding.bands)).sum(1, keepdim=True)
    return sums, of_x, of_values


def finish_backward(
    plan: Plan,
    operands: Operands,
    upstream: Tensor,
    sums: Tensor,
    of_tokens: Sequence[Tensor | None],
    of_x: Tensor,
    group: Any,
) -> tuple[Tensor, Any, Tensor]:
    """`of_tokens` has the gradient of u's patch means and None, or that of each branch's."""
    gradients, shared = plan.new_gradients(), None if group is None else plan.new_shared()
    plan.norm_gradients(operands.coefficients, sums, shared, gradients)
    if shared is not None:
        distributed.all_reduce(shared[:4], group=group)
        plan.shared_norm_gradients(operands.coefficients, sums, shared, None)
    of_s = None if operands.s is None else torch.empty_like(of_x)
    plan.write_gradients(*operands, upstream, sums, *of_tokens, of_x, of_s)
    return of_x, of_s, gradients
