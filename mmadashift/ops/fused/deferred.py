"""Lets a stock block's BatchNorm and residual sum wait for the activation, which fuses them.

The block's own `forward` runs. Its norm returns a `Deferred`, a sum of two adds a branch to it,
and one of our layers takes the branches. Any other use computes the ordinary tensor.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ...errors import InputError
from .. import torch_private
from ..branches import Branch, add_branches
from .dispatch import may_fuse
from .site import NORM_FORWARDS

_SUMS = (torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__)
_SUMS_IN_PLACE = (Tensor.add_, Tensor.__iadd__)
_DESCRIBING = (
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")),
    *(Tensor.size, Tensor.dim, Tensor.numel),
)
_NEEDS_GRADIENT = Tensor.requires_grad.__get__  # type: ignore[attr-defined]
# timm's norms that call their own `drop` and `act`.
_WITH_ACTIVATION = ("BatchNormAct2d", "SyncBatchNormAct")


class Deferred(Tensor):
    """The sum of one or two branches, which has not been computed."""

    branches: tuple[Branch, ...]
    needs_gradient: bool
    computed: Tensor | None = None

    @staticmethod
    def of(*branches: Branch) -> "Deferred":
        x = branches[0].features
        made = torch_private.make_wrapper(Deferred, x.shape, dtype=x.dtype, device=x.device)
        made.branches, made.needs_gradient = branches, torch.is_grad_enabled()
        return made

    def pending(self) -> tuple[Branch, ...]:
        """The branches, for an activation to finish."""
        if self.computed is not None:
            return (Branch(self.computed),)
        if self.needs_gradient and torch_private.is_inside_function():
            raise InputError(
                "A fused BatchNorm's output enters a reentrant checkpoint or an autograd function, "
                "which would lose its gradient. Give use_reentrant=False, or name that part in "
                "the swap's skip."
            )
        return self.branches

    def compute(self) -> Tensor:
        if self.computed is None:
            with torch.set_grad_enabled(self.needs_gradient):
                self.computed = add_branches(*self.pending())
        return self.computed

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DESCRIBING:
            with torch_private.without_torch_function():
                return func(*args, **(kwargs or {}))
        if func == _NEEDS_GRADIENT and args[0].compute().requires_grad:
            # Reentrant checkpointing asks this, and then hands the tensor to autograd's engine.
            with torch_private.without_torch_function(), torch.enable_grad():
                if not args[0].requires_grad:
                    _Linked.apply(args[0], args[0].computed)
            return True
        is_in_place = func in _SUMS_IN_PLACE and isinstance(args[0], Deferred)
        if (is_in_place or func in _SUMS) and not kwargs and (pair := _pair_of(*args)):
            if not is_in_place:
                return Deferred.of(*pair)
            args[0].branches = pair
            return args[0]
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(Deferred, Deferred.compute, (args, kwargs or {}))
        return func(*args, **kwargs)


class _Linked(torch.autograd.Function):
    """Passes the gradient of a `Deferred` on to the tensor that it has computed."""

    @staticmethod
    def forward(ctx: Any, deferred: Tensor, computed: Tensor) -> Tensor:
        ctx.mark_dirty(deferred)
        return deferred

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, upstream


def _pair_of(*terms: Any) -> tuple[Branch, ...] | None:
    """The two terms of a sum as branches, a deferred one first. None if they are no such pair."""
    branches: list[Branch] = []
    for term in terms:
        if not isinstance(term, Tensor):
            return None
        branches += term.pending() if isinstance(term, Deferred) else [Branch(term)]
    if len(branches) != 2 or branches[0].features.shape != branches[1].features.shape:
        return None
    pair = tuple(branches if branches[0].norm is not None else reversed(branches))
    return None if pair[0].norm is None else pair


class Deferring(nn.Module):
    """What `defer` mixes into a BatchNorm's class."""

    stock_type: Any
    # The norm alone, at once. `Branch` knows such a norm by it.
    normalise: Any

    def forward(self, x: Tensor) -> Tensor:
        can_wait = may_fuse(x) and x.ndim == 4 and not torch_private.has_output_hooks(self)
        if not can_wait or torch_private.is_inside_function():
            return self.stock_type.forward(self, x)
        y = Deferred.of(Branch(x, self))
        return y if self.stock_type.forward in NORM_FORWARDS else self.act(self.drop(y))  # type: ignore[operator]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (self.stock_type,), vars(self)


def can_defer(norm: nn.Module) -> bool:
    kind = getattr(norm, "stock_type", type(norm))
    is_timms = kind.__name__ in _WITH_ACTIVATION and kind.__module__.startswith("timm.")
    return is_timms or kind.forward in NORM_FORWARDS


def defer(norm: nn.Module) -> None:
    """Have a BatchNorm return a `Deferred`. Its keys and its class's name stay."""
    if not isinstance(norm, Deferring) and can_defer(norm):
        norm.__class__ = _deferring(type(norm))  # type: ignore[arg-type]


@cache
def _deferring(kind: Any) -> Any:
    normalise = NORM_FORWARDS[issubclass(kind, nn.SyncBatchNorm)]
    # By its module's name, torch.fx knows a class that it must not look into.
    members = dict(stock_type=kind, normalise=normalise, __module__=kind.__module__)
    return type(kind.__name__, (Deferring, kind), members)


def _blank(kind: Any) -> nn.Module:
    return object.__new__(_deferring(kind))
