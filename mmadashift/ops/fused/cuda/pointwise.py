"""The activations on tiles. Each returns f(u, p), ∂f/∂u and ∂f/∂p; what is unused is dropped."""

import triton
import triton.language as tl

from ... import curve_tables, fractional

_LOWEST = tl.constexpr(curve_tables.LOWEST)
_HIGHEST = tl.constexpr(curve_tables.HIGHEST)
_PER_UNIT = tl.constexpr(curve_tables.PIECES_PER_UNIT)
_PIECES = tl.constexpr(curve_tables.PIECES)
_SLOPE_FLOOR = tl.constexpr(fractional.SLOPE_FLOOR)


@triton.jit
def gate(u: tl.tensor, shift: tl.tensor, sharpness: tl.tensor) -> tuple:
    opening = tl.sigmoid(sharpness * u + shift)
    y = u * opening
    by_shift = y - y * opening
    return y, opening + sharpness * by_shift, by_shift


@triton.jit
def ramp(u: tl.tensor, shift: tl.tensor, sharpness: tl.tensor) -> tuple:
    height = (sharpness * u + shift) / 6 + 0.5
    opening = tl.where(height < 0, 0.0, tl.where(height > 1, 1.0, height))
    by_shift = u * tl.where((height > 0) & (height < 1), 1 / 6, 0.0)
    return u * opening, opening + sharpness * by_shift, by_shift


@triton.jit
def bound(
    u: tl.tensor,
    y: tl.tensor,
    by_u: tl.tensor,
    by_shift: tl.tensor,
    leak: tl.tensor,
    ceiling: tl.tensor,
) -> tuple:
    """Gives the results of `gate` a leak and a ceiling."""
    y = leak * u + (1 - leak) * y
    is_cut = y > ceiling
    by_u = tl.where(is_cut, 0.0, leak + (1 - leak) * by_u)
    return tl.where(is_cut, ceiling, y), by_u, tl.where(is_cut, 0.0, (1 - leak) * by_shift)


@triton.jit
def power(u: tl.tensor, order: tl.tensor, gain: tl.tensor, digamma: tl.tensor) -> tuple:
    base = tl.where(u < 1e-37, 1e-37, u)
    log_base = tl.log(base)
    y = tl.where(u <= 0, 0.0, base * tl.exp(-order * log_base) * gain)
    floored = tl.where(u < _SLOPE_FLOOR, _SLOPE_FLOOR, u)
    slope = tl.where(u <= 0, 0.0, (1 - order) * gain * tl.exp(-order * tl.log(floored)))
    return y, slope, y * (digamma - log_base)


@triton.jit
def _read_row(table: tl.tensor, row: tl.tensor) -> tuple:
    start = table + 4 * row
    return tl.load(start), tl.load(start + 1), tl.load(start + 2), tl.load(start + 3)


@triton.jit
def curve(
    u: tl.tensor, order: tl.tensor, channel: tl.tensor, table: tl.tensor, table_slope: tl.tensor
) -> tuple:
    """`channel` must be a real one in every lane. Without `table_slope`, ∂f/∂p is not valid."""
    is_above, is_below = u > _HIGHEST, u < _LOWEST
    position = tl.where(is_above, _HIGHEST, tl.where(is_below, _LOWEST, u)) * _PER_UNIT
    # NaN reads the last piece, and comes back through t.
    last = _HIGHEST * _PER_UNIT - 1
    piece = tl.where(position < last, tl.floor(position), last)
    t = position - piece
    # The tail's row has the same form as a piece's, with 1/u² for t.
    large = tl.where(is_above, u, _HIGHEST)
    log_large = tl.log(large)
    t = tl.where(is_above, 1 / (large * large), t)
    growth = tl.where(is_above, tl.exp((1 - order) * log_large), tl.where(is_below, 0.0, 1.0))
    # Infinity would vanish at an order above 1. This makes it NaN.
    growth += large - large
    row = tl.where(is_above, _PIECES, piece.to(tl.int32) - _LOWEST * _PER_UNIT)
    row += channel * (_PIECES + 1)

    c0, c1, c2, c3 = _read_row(table, row)
    y = growth * (c0 + t * (c1 + t * (c2 + t * c3)))
    by_t = growth * (c1 + t * (2 * c2 + 3 * t * c3))
    slope = tl.where(is_above, ((1 - order) * y - 2 * t * by_t) / large, by_t * _PER_UNIT)
    by_order = y
    if table_slope is not None:
        c0, c1, c2, c3 = _read_row(table_slope, row)
        by_order = growth * (c0 + t * (c1 + t * (c2 + t * c3)))
        by_order -= tl.where(is_above, y * log_large, 0.0)
    return y, slope, by_order
