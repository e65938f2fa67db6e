"""A fused site, as two autograd functions with the shift's own arithmetic between them.

Pooling is linear, so one pass over each branch gives both BatchNorm's statistics and the patch
means of its output. A second writes y. Backward, one pass gives the gradient e of the sum u and
every sum that BatchNorm and the shift need; one more per branch writes that branch's gradient.
Neither u nor the gate is ever stored.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import InputError
from ..branches import Branch, has_hooks, spans_ranks
from ..precision import without_autocast
from . import jobs
from .jobs import Backend, Fold, SimpleShift, Sweep, Unfold


class Pointwise(NamedTuple):
    """The activation f(u, p), and how to get p (N, M, C).

    `values` is given the patch means of u; of each branch if `reads_branches`; none if no `grid`.
    """

    op: int
    values: Callable[[Sequence[Tensor]], Tensor]
    grid: int | None = None
    reads_branches: bool = False
    # Set if `values` is just this.
    simple_shift: SimpleShift | None = None
    table: Callable[[Tensor], Tensor] | None = None
    table_slope: Callable[[Tensor], Tensor] | None = None
    # GATE's `sharpness`, `bounds` and `ramp`, those that it has.
    constants: Mapping[str, Any] = MappingProxyType({})


@dataclass
class _Site:
    """What the two functions share. It keeps no map between the forward and the backward pass."""

    backend: Backend
    pointwise: Pointwise
    memory_format: torch.memory_format
    norms: list[Any]
    sample_scales: list[Tensor | None]
    coefficients: list[Tensor | None] = field(default_factory=list)
    uses_batch: list[bool] = field(default_factory=list)
    backward_sweep: Sweep | None = None

    @property
    def grid(self) -> int:
        return self.pointwise.grid or 1

    def activation_sweep(self, values: Tensor, features: Sequence[Tensor], output: Tensor) -> Sweep:
        table = self.pointwise.table
        return Sweep(
            self.pointwise.op,
            self.grid,
            features[0],
            _second(features),
            output=output,
            first_coefficients=self.coefficients[0],
            second_coefficients=self.coefficients[-1] if len(features) == 2 else None,
            sample_scale=self.sample_scales[0],
            patch_values=values,
            table=table and table(values[0, 0]),
            **self.pointwise.constants,
        )


def run_fused(backend: Backend, branches: Sequence[Branch], pointwise: Pointwise) -> Tensor:
    """Activate the sum of one or two branches."""
    # Only the first branch's drop-path is fused, and only along with its norm.
    branches = [
        branch
        if _can_fold(branch.norm) and not (index and branch.drop_path)
        else Branch(branch.evaluate())
        for index, branch in enumerate(branches)
    ]
    first = branches[0].features
    dtype = torch.promote_types(first.dtype, branches[-1].features.dtype)
    layout = memory_format_of(first)
    features = [_dense(branch.features, dtype, layout) for branch in branches]
    norms: list[Any] = [branch.norm for branch in branches]
    for norm in filter(None, norms):
        if norm.num_features != first.shape[1] or norm.running_mean.device != first.device:
            raise InputError(f"{norm} does not fit {first.shape[1]} channels on {first.device}.")
    for constant in pointwise.constants.values():
        _require_device(constant, first)
    # In NCHW the vectors of short rows overlap, and each would wait for the last one's store.
    has_short_rows = (pointwise.grid or 1) > 1 and layout == torch.contiguous_format
    may_overwrite = branches[0].is_disposable and not has_short_rows

    is_inference = not torch.is_grad_enabled() and not any(n and n.training for n in norms)
    if is_inference and pointwise.simple_shift and not branches[0].drop_path:
        output = features[0] if may_overwrite else torch.empty_like(features[0])
        job = Sweep(jobs.GATE, pointwise.grid or 1, features[0], _second(features), output=output)
        job = job._replace(**pointwise.constants)
        if backend.infer(job, norms, pointwise.simple_shift):
            return output

    site = _Site(backend, pointwise, layout, norms, [_sample_scale(each) for each in branches])
    inputs: list[Tensor | None] = []
    for x, norm in zip(features, norms, strict=True):
        inputs += [x, None, None] if norm is None else [x, norm.weight, norm.bias]
    link, *tokens = _Normalise.apply(site, *inputs)
    with without_autocast(first):
        values = pointwise.values(tokens)
    _require_device(values, first)
    shape = tokens[0].shape if tokens else (first.shape[0], 1, first.shape[1])
    values = _dense(values if values.shape == shape else values.expand(shape), torch.float32)
    if link.requires_grad or values.requires_grad:
        return _Activate.apply(site, link, values, *(x.detach() for x in features))
    output = features[0] if may_overwrite else torch.empty_like(features[0])
    backend.sweep(site.activation_sweep(values, features, output))
    return output


def _require_device(own: Tensor, x: Tensor) -> None:
    if own.device != x.device:
        raise InputError(f"The activation is on {own.device}, and its input on {x.device}.")


def _dense(
    x: Tensor, dtype: torch.dtype, layout: torch.memory_format = torch.contiguous_format
) -> Tensor:
    is_ready = x.dtype == dtype and x.is_contiguous(memory_format=layout)
    return x if is_ready else x.to(dtype).contiguous(memory_format=layout)


def _second(features: Sequence[Tensor]) -> Tensor | None:
    return features[1] if len(features) == 2 else None


def memory_format_of(x: Tensor) -> torch.memory_format:
    """The dense layout that `x` has, or is nearest to."""
    is_last = not x.is_contiguous() and x.stride(1) == 1
    return torch.channels_last if is_last else torch.contiguous_format


def _can_fold(norm: Any) -> bool:
    """Whether computing an ordinary BatchNorm in place of calling `norm` goes unnoticed."""
    return (
        getattr(type(norm), "forward", None) in (_BatchNorm.forward, nn.SyncBatchNorm.forward)
        and not (norm.training and spans_ranks(norm))
        and norm.affine
        and norm.track_running_stats
        and norm.momentum is not None
        and norm.weight.dtype == norm.running_var.dtype == torch.float32
        and not has_hooks(norm)
    )


def _sample_scale(branch: Branch) -> Tensor | None:
    if branch.drop_path is None:
        return None
    ones = branch.features.new_ones(branch.features.shape[0], 1, 1, 1)
    return branch.drop_path(ones).float()


def refuse_second_order() -> None:
    if torch.is_grad_enabled():
        raise InputError(
            "The fused kernels have no second derivative. For create_graph=True, set the "
            "environment variable MMADASHIFT_FUSED=0."
        )


class _Normalise(torch.autograd.Function):
    """From (features, weight, bias) of each branch to the patch means of the normalised branches.

    Its first output is empty. `_Activate` takes it, so that this backward runs after that one.
    """

    @staticmethod
    def forward(ctx: Any, site: _Site, *inputs: Any) -> tuple[Tensor, ...]:
        features = inputs[::3]
        tokens: list[Tensor] = []
        means: list[Tensor | None] = []
        # The shortcut comes first, so that the main branch's fold can add its tokens.
        for index in reversed(range(len(features))):
            to_add = tokens.pop() if tokens and not site.pointwise.reads_branches else None
            branch_means, branch_tokens = _summarise(site, index, features[index], to_add)
            means.insert(0, branch_means)
            if branch_tokens is not None:
                tokens.insert(0, branch_tokens)
        ctx.site = site
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*features, *means)
        return features[0].new_empty(0), *tokens

    @staticmethod
    def backward(ctx: Any, _: Tensor | None, *token_gradients: Tensor | None) -> tuple[Any, ...]:
        refuse_second_order()
        site, saved = ctx.site, ctx.saved_tensors
        count = len(saved) // 2
        swept, site.backward_sweep = site.backward_sweep, None
        if swept is None:  # Only the shift, and not y, has reached the loss.
            rows = saved[0].new_zeros(4, 1, saved[0].shape[1], dtype=torch.float32)
            swept = Sweep(0, 0, saved[0], output=torch.zeros_like(saved[0]), row_sums=rows)
        dense = [None if each is None else each.contiguous() for each in token_gradients] or [None]
        gradients: list[Tensor | None] = []
        for index in range(count):
            # The last branch may write over e, unless the first has passed e on as it is.
            may_overwrite = index == count - 1 and not (gradients and gradients[0] is swept.output)
            gradients += _branch_gradients(
                site,
                index,
                saved[index],
                saved[count + index],
                swept,
                dense[min(index, len(dense) - 1)],
                ctx.needs_input_grad[1 + 3 * index : 4 + 3 * index],
                may_overwrite,
            )
        return None, *gradients


def _summarise(
    site: _Site, index: int, x: Tensor, to_add: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """Return a branch's centred patch means, if backward needs them, and its tokens."""
    norm, wants_tokens = site.norms[index], site.pointwise.grid is not None
    samples, channels, height, width = x.shape
    values_per_channel = samples * height * width
    uses_batch = norm is not None and norm.training and values_per_channel > 1
    site.uses_batch.insert(0, uses_batch)
    if norm is None:
        site.coefficients.insert(0, None)
        if not wants_tokens:
            return None, None
        tokens: Any = site.backend.sweep(Sweep(jobs.MOMENTS, site.grid, x)).patch_sums
        return None, tokens if to_add is None else tokens.add_(to_add)

    pivot = norm.running_mean
    if uses_batch:
        # Sums about any value near the mean keep their precision, however large the mean is.
        sample = x[0, :, :: -(-height // 4), :: -(-width // 4)]
        pivot = sample.mean(dim=(1, 2), dtype=torch.float32)
        norm.num_batches_tracked.add_(1)
    swept = Sweep(jobs.MOMENTS, site.grid, x, first_coefficients=pivot)
    if uses_batch or wants_tokens:
        swept = site.backend.sweep(swept)
    means = swept.patch_sums if wants_tokens else None
    fold = Fold(
        coefficients=pivot.new_empty(6, channels),
        pivot=pivot,
        weight=norm.weight,
        bias=norm.bias,
        running_mean=norm.running_mean,
        running_var=norm.running_var,
        row_sums=swept.row_sums if uses_batch else None,
        sample_scale=site.sample_scales[index],
        means=means,
        other_tokens=to_add,
        tokens=None if means is None else torch.empty_like(means),
        values_per_channel=values_per_channel,
        momentum=float(norm.momentum),
        eps=float(norm.eps),
    )
    site.backend.fold(fold)
    site.coefficients.insert(0, fold.coefficients)
    return means, fold.tokens


def _branch_gradients(
    site: _Site,
    index: int,
    x: Tensor,
    means: Tensor | None,
    swept: Any,
    token_gradient: Tensor | None,
    needed: Sequence[bool],
    may_overwrite: bool,
) -> list[Tensor | None]:
    """The gradients of a branch's features, and of its norm's weight and bias."""
    coefficients, sample_scale = site.coefficients[index], site.sample_scales[index]
    uses_batch = site.uses_batch[index]
    of_norm: list[Tensor | None] = [None, None]
    if coefficients is not None and (uses_batch or any(needed[1:])):
        unfold = Unfold(
            coefficients=coefficients,
            row_sums=swept.row_sums[2 * index : 2 * index + 2],
            sample_scale=sample_scale,
            means=None if token_gradient is None else means,
            token_gradient=token_gradient,
            weight_gradient=coefficients.new_empty(x.shape[1]),
            bias_gradient=coefficients.new_empty(x.shape[1]),
            values_per_channel=x.numel() // x.shape[1],
        )
        site.backend.unfold(unfold)
        of_norm = [unfold.weight_gradient, unfold.bias_gradient]
    if not needed[0]:
        return [None, *of_norm]
    if coefficients is None and token_gradient is None:
        return [swept.output, *of_norm]
    job = Sweep(
        jobs.INPUT_GRADIENT,
        site.grid,
        swept.output,
        x if uses_batch else None,
        output=swept.output if may_overwrite else torch.empty_like(x),
        first_coefficients=coefficients,
        sample_scale=sample_scale,
        patch_values=token_gradient,
    )
    return [site.backend.sweep(job).output, *of_norm]


class _Activate(torch.autograd.Function):
    """Writes y. Its backward leaves e and the row sums in the site, for `_Normalise` to finish."""

    @staticmethod
    def forward(ctx: Any, site: _Site, link: Tensor, values: Tensor, *features: Tensor) -> Any:
        ctx.site = site
        ctx.save_for_backward(values, *features)
        output = torch.empty_like(features[0])
        site.backend.sweep(site.activation_sweep(values, features, output))
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_order()
        site, (values, *features) = ctx.site, ctx.saved_tensors
        table_slope = site.pointwise.table_slope
        job = site.activation_sweep(values, features, torch.empty_like(features[0]))._replace(
            op=site.pointwise.op + jobs.BACKWARD,
            upstream=upstream.contiguous(memory_format=site.memory_format),
            table_slope=table_slope and table_slope(values[0, 0]),
        )
        swept = site.backend.sweep(job)
        if ctx.needs_input_grad[1]:
            site.backward_sweep = swept
        return None, upstream.new_empty(0), swept.patch_sums, *(None for _ in features)
