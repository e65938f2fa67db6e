"""Fractional derivatives on maps (N, C, H, W), with one order per channel."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from .curve_tables import HIGHEST, LOWEST, PIECES, PIECES_PER_UNIT, tabulate
from .exporting import is_exporting, stored
from .patches import per_channel
from .precision import without_autocast

# The slope of fractional ReLU is unbounded at 0+, so it is taken no closer to 0 than this.
SLOPE_FLOOR = 1e-4


def _inverse_gamma(z: Tensor) -> Tensor:
    return stored(torch.exp(-torch.lgamma(z)))


def ramp_gain(order: Tensor) -> Tensor:
    """1 / Γ(2 - order), written so that it passes smoothly through the pole at order 2."""
    return (2 - order) * (3 - order) * _inverse_gamma(4 - order)


def fractional_relu(x: Tensor, order: Tensor) -> Tensor:
    order = per_channel(order)
    is_off = x <= 0
    base = x.detach().masked_fill(is_off, 1)
    power = base ** (1 - order)
    if not is_exporting():
        slope = (1 - order.detach()) * base.clamp(min=SLOPE_FLOOR) ** -order.detach()
        # This term is 0, and carries the gradient of x.
        power = power + slope * (x - x.detach())
    return power.masked_fill(is_off, 0) * _inverse_gamma(2 - order)


def fractional_curve(x: Tensor, order: Tensor, basis: Tensor, degree: int) -> Tensor:
    """Evaluate a curve of `curve_tables`."""
    if is_exporting():
        return _Lookup(x, degree - order).value(tabulate(basis[0], order, x.dtype))
    return _Curve.apply(x, order, basis, degree)


class _Lookup:
    """Where each value of a map lies on its channel's curve."""

    def __init__(self, x: Tensor, exponent: Tensor) -> None:
        self.is_below, self.is_above = x < LOWEST, x > HIGHEST
        position = x.clamp(LOWEST, HIGHEST) * PIECES_PER_UNIT
        first = LOWEST * PIECES_PER_UNIT
        piece = position.nan_to_num().floor().clamp(max=first + PIECES - 1)
        self.offset = position - piece
        channel = per_channel(torch.arange(x.shape[1], device=x.device))
        self.row = piece.long() - first + channel * (PIECES + 1)
        self.large = x.clamp(min=HIGHEST)
        self.exponent = per_channel(exponent)

    def value(self, table: Tensor) -> Tensor:
        c0, c1, c2, c3 = self._cubics(table)
        inside = c0 + self.offset * (c1 + self.offset * (c2 + self.offset * c3))
        return self._join(inside, self._tail(table, 1, 1, 1))

    def slope(self, table: Tensor) -> Tensor:
        _, c1, c2, c3 = self._cubics(table)
        inside = (c1 + self.offset * (2 * c2 + 3 * self.offset * c3)) * PIECES_PER_UNIT
        above = self._tail(table, self.exponent, self.exponent - 2, self.exponent - 4)
        return self._join(inside, above / self.large)

    def order_slope(self, table: Tensor, table_slope: Tensor) -> Tensor:
        through_exponent = self._tail(table, 1, 1, 1) * self.large.log()
        return self.value(table_slope) - through_exponent * self.is_above

    def _cubics(self, table: Tensor) -> tuple[Tensor, ...]:
        return functional.embedding(self.row, table.flatten(0, 1)).unbind(-1)

    def _tail(self, table: Tensor, *factors: Tensor | int) -> Tensor:
        c0, c1, c2 = (per_channel(table[:, PIECES, i]) * f for i, f in enumerate(factors))
        inverse_square = self.large**-2
        # Infinity would vanish at an order above 1. The last term makes it NaN.
        growth = self.large**self.exponent + (self.large - self.large)
        return growth * (c0 + inverse_square * (c1 + inverse_square * c2))

    def _join(self, inside: Tensor, above: Tensor) -> Tensor:
        return torch.where(self.is_above, above, inside).masked_fill(self.is_below, 0)


class _Curve(torch.autograd.Function):
    """Keeps only the input, and needs no scatter into the table for the order's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, basis: Tensor, degree: int) -> Tensor:
        ctx.save_for_backward(x, order, basis)
        ctx.degree = degree
        return _Lookup(x, degree - order).value(tabulate(basis[0], order, x.dtype))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, order, basis = ctx.saved_tensors
        with without_autocast(x):
            lookup = _Lookup(x, ctx.degree - order)
            table, table_slope = (tabulate(half, order, x.dtype) for half in basis)
            by_order = upstream * lookup.order_slope(table, table_slope)
            return upstream * lookup.slope(table), by_order.sum(dim=(0, 2, 3)), None, None
