"""The activations on vectors. Each returns f(u, p), ∂f/∂u and ∂f/∂p; what is unused is dropped."""

import math
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import exprel

from ...curve_tables import HIGHEST, LOWEST, PIECES, PIECES_PER_UNIT
from ...fractional import SLOPE_FLOOR
from .launch import inlined
from .simd import any_less, floor, load_rows, splat, split_exponent, two_to_last_byte, where_less

Vector = Any

_LN2 = math.log(2)
# (2^r - 1) / r for |r| <= 1/2. With it, 2^r is good to 3e-7.
_EXP2_FIT = Chebyshev.interpolate(lambda r: _LN2 * exprel(r * _LN2), 4, (-0.5, 0.5))
_EXP2_SERIES = tuple(_EXP2_FIT.convert(kind=Polynomial))
# Adding this rounds to a whole number, and leaves that plus the exponent's bias in the last byte.
_ROUNDER = 1.5 * 2**23 + 127
# A gate below 2^-80 is taken as 0, since subnormal numbers would slow down all that follows.
_SATURATED = 80.0
_LOG_SLOPE_FLOOR = math.log(SLOPE_FLOOR)


@inlined
def _clamp(x: Vector, low: float, high: float) -> Vector:
    return where_less(x, low, low, where_less(high, x, high, x))


@inlined
def exp2(x: Vector) -> Vector:
    """For |x| up to 126."""
    rounded = x + _ROUNDER
    r = x - (rounded - _ROUNDER)
    c0, c1, c2, c3, c4 = _EXP2_SERIES
    # In pairs, since the length of this chain limits the speed.
    square = r * r
    series = (1 + r * c0) + square * ((c1 + r * c2) + square * (c3 + r * c4))
    return series * two_to_last_byte(rounded)


@inlined
def exp(x: Vector) -> Vector:
    return exp2(x * (1 / _LN2))


@inlined
def log(x: Vector) -> Vector:
    mantissa, exponent = split_exponent(x)
    s = (mantissa - 1) / (mantissa + 1)
    q = s * s
    return (exponent * _LN2 + 2 * s) + s * q * (2 / 3 + q * (2 / 5 + q * (2 / 7)))


@inlined
def gate(u: Vector, shift: Vector, sharpness: Vector) -> tuple[Vector, Vector, Vector]:
    exponent = u * (sharpness * (-1 / _LN2)) + shift * (-1 / _LN2)
    opening = 1 / (1 + exp2(where_less(exponent, -_SATURATED, -_SATURATED, exponent)))
    opening = where_less(_SATURATED, exponent, 0, opening)
    y = u * opening
    by_shift = y - y * opening
    return y, opening + sharpness * by_shift, by_shift


@inlined
def ramp(u: Vector, shift: Vector, sharpness: Vector) -> tuple[Vector, Vector, Vector]:
    height = (u * sharpness + shift) * (1 / 6) + 0.5
    opening = _clamp(height, 0, 1)
    by_shift = u * where_less(0, height, where_less(height, 1, 1 / 6, 0), 0)
    return u * opening, opening + sharpness * by_shift, by_shift


@inlined
def bound(
    u: Vector, y: Vector, by_u: Vector, by_shift: Vector, leak: Vector, ceiling: Vector
) -> tuple[Vector, Vector, Vector]:
    """Gives the results of `gate` a leak and a ceiling."""
    y = leak * u + (1 - leak) * y
    share = where_less(ceiling, y, 0, 1)
    by_u, by_shift = leak + (1 - leak) * by_u, (1 - leak) * by_shift
    return where_less(ceiling, y, ceiling, y), share * by_u, share * by_shift


@inlined
def power(u: Vector, order: Vector, gain: Vector, digamma: Vector) -> tuple[Vector, Vector, Vector]:
    base = where_less(u, 1e-37, 1e-37, u)
    log_base = log(base)
    factor = exp(where_less(log_base, 87, log_base, 87) * (0 - order))
    # 0 where u is not positive, and NaN where it is NaN.
    y = where_less(0, u, base * factor * gain, where_less(u, 1, 0, u))
    floored = where_less(u, SLOPE_FLOOR, exp(order * -_LOG_SLOPE_FLOOR), factor)
    return y, where_less(0, u, (1 - order) * gain * floored, y), y * (digamma - log_base)


@inlined
def curve(
    u: Vector, order: Vector, first_row: Vector, table: int, table_slope: int
) -> tuple[Vector, Vector, Vector]:
    """Without `table_slope`, ∂f/∂p is not valid."""
    position = _clamp(u, LOWEST, HIGHEST) * PIECES_PER_UNIT
    last = HIGHEST * PIECES_PER_UNIT - 1
    # NaN reads the last piece, and comes back through t.
    piece = where_less(position, last, floor(position), last)
    t, row = position - piece, first_row + piece - LOWEST * PIECES_PER_UNIT
    c0, c1, c2, c3 = load_rows(table, row)
    y = c0 + t * (c1 + t * (c2 + t * c3))
    slope = (c1 + t * (2 * c2 + 3 * t * c3)) * PIECES_PER_UNIT
    by_order = splat(0)
    if table_slope:
        c0, c1, c2, c3 = load_rows(table_slope, row)
        by_order = c0 + t * (c1 + t * (c2 + t * c3))

    if any_less(HIGHEST, u):
        large = where_less(u, HIGHEST, HIGHEST, u)
        log_large, q, exponent = log(large), 1 / (large * large), 1 - order
        # Infinity would vanish at an order above 1. The last term makes it NaN.
        growth = exp(_clamp(exponent * log_large, -87, 87)) + (large - large)
        c0, c1, c2, _ = load_rows(table, first_row + PIECES)
        tail = growth * (c0 + q * (c1 + q * c2))
        y = where_less(HIGHEST, u, tail, y)
        tail_slope = (exponent * tail - growth * q * (2 * c1 + 4 * q * c2)) / large
        slope = where_less(HIGHEST, u, tail_slope, slope)
        if table_slope:
            c0, c1, c2, _ = load_rows(table_slope, first_row + PIECES)
            tail_by_order = growth * (c0 + q * (c1 + q * c2)) - tail * log_large
            by_order = where_less(HIGHEST, u, tail_by_order, by_order)
    y, slope = where_less(u, LOWEST, 0, y), where_less(u, LOWEST, 0, slope)
    return y, slope, where_less(u, LOWEST, 0, by_order)
