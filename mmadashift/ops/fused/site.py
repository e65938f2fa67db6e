"""A fused site: one autograd function from the convolutions' outputs to y."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import InputError
from ..branches import Branch, spans_ranks
from ..torch_private import bare_apply, has_hooks, is_compiling
from . import passes
from .passes import Operands
from .plan import (
    ABSENT,
    FROZEN,
    GLOBAL,
    LEARNING,
    MODULE,
    PARAMETER,
    RAW,
    Backend,
    Plan,
    plan_for,
)
from .token_graph import TokenGraph, shift_values

# A norm's weight, bias, running mean and variance, count of steps, momentum and eps.
NO_NORM = (None, None, None, None, None, 0.0, 0.0)
NORM_FORWARDS = (_BatchNorm.forward, nn.SyncBatchNorm.forward)
# The CUDA kernels are compiled for maps that begin at such an address.
_ALIGNMENT = 16


class Pointwise(NamedTuple):
    """The activation f(u, p), and how to get p. `plan` has the names."""

    curve: int
    source: int
    # What p is computed with: the parameter itself, GLOBAL's gain and bias, or a module's own.
    parameters: Sequence[Tensor] = ()
    # GATE's sharpness, bounds and ramp.
    constants: Sequence[Any] = (None, None, None)
    # Set for GLOBAL. For a module it is set if inference can do without that.
    simple_shift: Any = None
    # Is shown p.
    observer: Callable[[Tensor], None] | None = None
    module: Any = None
    grid: int = 1
    # From the parameter to the table of POWER or TABLE, and to that of its derivative.
    table: Callable[[Tensor], Tensor] | None = None
    table_slope: Callable[[Tensor], Tensor] | None = None


class Inputs(NamedTuple):
    """The branches as the kernels take them."""

    # The fields of the site's `Form`, in order.
    fields: tuple[Any, ...]
    x: Tensor
    s: Tensor | None
    norms: tuple[Any, ...]
    sample_scale: Tensor | None
    group: Any
    is_disposable: bool


def run_fused(backend: Backend, branches: Sequence[Branch], pointwise: Pointwise) -> Tensor:
    """Activate the sum of one or two branches."""
    x = branches[0].features
    if x.is_cuda and x.get_device() != torch.cuda.current_device():
        # Triton launches on the current device. In the backward pass autograd sets it.
        with torch.cuda.device_of(x):
            return run_fused(backend, branches, pointwise)
    inputs = inputs_of(branches, pointwise)
    fields, x, s, norms, _, _, is_disposable = inputs
    plan = plan_for(backend, *fields)
    form = plan.form
    if torch.is_grad_enabled():
        parameters = pointwise.parameters
        if pointwise.module:
            parameters = [each for each in parameters if each.requires_grad]
        return _apply((plan, inputs, pointwise), x, s, *norms[:2], *norms[7:9], *parameters)
    # In NCHW the vectors of short rows overlap, and each would wait for the last one's store.
    has_short_rows = form.grid > 1 and not form.is_channels_last
    y = x if is_disposable and not has_short_rows else torch.empty_like(x)
    simple = (
        None if plan.learns or form.drops_paths or pointwise.observer else pointwise.simple_shift
    )
    if not (simple and backend.infer(plan, (x, s, *pointwise.constants), norms, simple, y)):
        plan.activate(*_prepare(plan, inputs, pointwise, False)[0], y)
    return y


def inputs_of(branches: Sequence[Branch], pointwise: Pointwise) -> Inputs:
    """Gather the kernels' inputs. A norm that cannot be fused runs here, with its drop-path."""
    main, s, s_norm, norms = branches[0], None, ABSENT, NO_NORM
    x, sample_scale = main.features, None
    x_norm, own, group = _norm_of(main)
    if x_norm == RAW:
        x = main.evaluate()
    elif main.drop_path is not None:
        sample_scale = main.drop_path(x.new_ones(len(x), 1, 1, 1)).float()
    dtype = x.dtype
    if len(branches) == 2:
        s_norm, norms, s_group = _norm_of(branches[1])
        # The two share one collective.
        is_apart = s_norm == x_norm == LEARNING and s_group is not group
        if is_apart or branches[1].drop_path is not None:
            s_norm, norms = RAW, NO_NORM
        s = branches[1].evaluate() if s_norm == RAW else branches[1].features
        if s_norm == LEARNING:
            group = s_group
        if s.dtype != dtype:
            dtype = torch.promote_types(dtype, s.dtype)
    layout, device = memory_format_of(x), x.device
    sharpness, bounds, ramp = pointwise.constants
    if (own_device := (pointwise.parameters or [sharpness])[0].device) != device:
        raise InputError(f"The activation is on {own_device}, and its input on {device}.")
    fields = (
        x.shape,
        dtype,
        device,
        layout is torch.channels_last,
        x_norm,
        s_norm,
        group is not None,
        sample_scale is not None,
        pointwise.curve,
        pointwise.source,
        pointwise.grid,
        bounds is not None,
        ramp is not None,
    )
    x, s = dense(x, dtype, layout), None if s is None else dense(s, dtype, layout)
    is_disposable = main.is_disposable and x_norm != RAW
    return Inputs(fields, x, s, own + norms, sample_scale, group, is_disposable)


def memory_format_of(x: Tensor) -> torch.memory_format:
    """The dense layout that `x` has, or is nearest to."""
    is_last = x.stride(1) == 1 and not x.is_contiguous()
    return torch.channels_last if is_last else torch.contiguous_format


def dense(x: Tensor, dtype: torch.dtype, layout: torch.memory_format) -> Tensor:
    if x.dtype != dtype or not x.is_contiguous(memory_format=layout):
        return x.to(dtype).contiguous(memory_format=layout)
    return x.clone() if x.is_cuda and not is_compiling() and x.data_ptr() % _ALIGNMENT else x


def _norm_of(branch: Branch) -> tuple[int, tuple[Any, ...], Any]:
    """The kind, the arguments and the ranks of a branch's norm. RAW if fusing it would show."""
    norm: Any = branch.norm
    # A deferring norm has checked both as it was called.
    is_plain = norm is not None and type(norm).forward in NORM_FORWARDS and not has_hooks(norm)
    if not (is_plain or hasattr(type(norm), "normalise")):
        return RAW, NO_NORM, None
    # A module's own look-up of each would take longer than a launch.
    parameters, buffers = norm._parameters, norm._buffers
    weight, bias, var = parameters.get("weight"), parameters.get("bias"), buffers.get("running_var")
    if weight is None or bias is None or var is None or norm.momentum is None:
        return RAW, NO_NORM, None
    if not (weight.dtype == var.dtype == torch.float32 and norm.track_running_stats):
        return RAW, NO_NORM, None
    x = branch.features
    if norm.num_features != x.shape[1] or var.device != x.device:
        raise InputError(f"{norm} does not fit {x.shape[1]} channels on {x.device}.")
    mean, steps = buffers["running_mean"], buffers["num_batches_tracked"]
    arguments = (weight, bias, mean, var, steps, float(norm.momentum), float(norm.eps))
    if norm.training and spans_ranks(norm):
        return LEARNING, arguments, norm.process_group or torch.distributed.group.WORLD
    # One value for each channel has no statistics.
    learns = norm.training and x.numel() > norm.num_features
    return LEARNING if learns else FROZEN, arguments, None


def _prepare(
    plan: Plan, inputs: Inputs, pointwise: Pointwise, for_backward: bool
) -> tuple[Operands, tuple[Any, Any], TokenGraph | None]:
    """Run every pass but the last. Also returns the patch means that backward needs."""
    form, (_, x, s, norms, sample_scale, group, _) = plan.form, inputs
    pooled = passes.normalise(plan, x, s, norms, sample_scale, group)
    values = table = graph = None
    means = pooled.x_means, pooled.s_means
    if form.source == GLOBAL:
        values = passes.global_shift(plan, pooled, *pointwise.simple_shift[:3])
    elif form.source >= MODULE:
        tokens = passes.tokens_of(plan, pooled)
        graph = TokenGraph(pointwise.module, tokens) if for_backward else None
        values = graph.values.detach() if graph else shift_values(pointwise.module, tokens)
        means = means[0] if form.x_norm > RAW else None, means[1] if form.s_norm > RAW else None
    elif form.source == PARAMETER:
        values = pointwise.parameters[0]
        table = pointwise.table and pointwise.table(values)
    if pointwise.observer and values is not None:
        pointwise.observer(values)
    sharpness, bounds, ramp = pointwise.constants
    operands = Operands(
        x, s, pooled.coefficients, sample_scale, values, sharpness, bounds, ramp, table
    )
    return operands, means, graph


def refuse_second_order() -> None:
    if torch.is_grad_enabled():
        raise InputError(
            "The fused kernels have no second derivative. For create_graph=True, set the "
            "environment variable MMADASHIFT_FUSED=0."
        )


class FusedSite(torch.autograd.Function):
    """A site in the graph. Its tensors are x, s, each norm's weight and bias, and those of p."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Plan, Inputs, Pointwise], *tensors: Any) -> Tensor:
        plan, inputs, pointwise = call
        operands, means, graph = _prepare(plan, inputs, pointwise, True in ctx.needs_input_grad)
        y = torch.empty_like(inputs.x)
        plan.activate(*operands, y)
        ctx.site = plan, pointwise, inputs.group, graph, tensors[6:]
        ctx.save_for_backward(
            *operands[:5], operands.table, *means, *(graph.saved if graph else ())
        )
        if graph:
            graph.saved.clear()
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
        refuse_second_order()
        (plan, pointwise, group, graph, parameters), saved = ctx.site, ctx.saved_tensors
        form, means = plan.form, saved[6:8]
        operands = Operands._make((*saved[:5], *pointwise.constants, saved[5]))
        upstream = dense(upstream, form.dtype, plan.layout)
        if form.source == GLOBAL:
            gain, _, eps, *_ = pointwise.simple_shift
            of_x, of_s, gradients = passes.global_backward(
                plan, operands, upstream, means, gain, eps, group
            )
        else:
            slope = pointwise.table_slope and pointwise.table_slope(operands.values)
            sums, of_x, of_values = passes.begin_backward(plan, operands, upstream, slope)
            of_tokens: Any = [None]
            if graph:
                of_tokens, of_parameters = graph.gradients(saved[8:], of_values, parameters)
            of_tokens = [*of_tokens, None][:2]
            plan.sample_gradients(
                operands.coefficients, sums, *means, operands.sample_scale, *of_tokens
            )
            of_x, of_s, gradients = passes.finish_backward(
                plan, operands, upstream, sums, of_tokens, of_x, group
            )
        rows: Any = gradients.unbind()
        of_gain, of_bias, *of_norms = rows
        if not graph:
            # GLOBAL's gain and bias, or the parameter that is p.
            of_parameters = (of_gain, of_bias)[2 - len(parameters) :]
        if form.x_norm == RAW:
            of_norms[:2] = None, None
        if form.s_norm <= RAW:
            of_norms[2:] = None, None
        return None, of_x, of_s, *of_norms, *of_parameters


# The transforms of torch.func never come here.
_apply = bare_apply(FusedSite)
