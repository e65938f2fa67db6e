"""Tabulates fractional derivatives of softplus, once, for every order a in [0, 2].

The Grünwald-Letnikov limit has the closed form F(a, x) = -Li_{1-a}(-eˣ), which equals
∫₀^∞ t^(3-a) σ‴(x - t) dt / Γ(4 - a). A curve is a cubic in x on each of PIECES intervals between
LOWEST and HIGHEST, 0 below, and x^(degree - a) (c0 + c1/x² + c2/x⁴) above. All those coefficients
are smooth in a, so each is stored as a Chebyshev polynomial of a - 1.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from .exporting import stored

LOWEST, HIGHEST, PIECES_PER_UNIT = -20, 32, 8
PIECES = (HIGHEST - LOWEST) * PIECES_PER_UNIT
_CHEBYSHEV_DEGREE = 19
_KNOTS = np.linspace(LOWEST, HIGHEST, PIECES + 1)


class _Samples(NamedTuple):
    """A curve of one order: values and slopes at the knots, and the upper tail's c0, c1, c2."""

    values: np.ndarray
    slopes: np.ndarray
    tail: np.ndarray


@cache
def _quadrature() -> tuple[np.ndarray, ...]:
    # With t = softplus(u) the integrand dies out at both ends, so an even sum converges fast.
    step = 0.25
    u = np.arange(-30, HIGHEST + 60, step)
    t = np.logaddexp(0, u)
    z = _KNOTS - t[:, None]
    bell = 0.25 / np.cosh(z / 2) ** 2
    third, fourth = bell * (1 - 6 * bell), -bell * (1 - 12 * bell) * np.tanh(z / 2)
    return t, step / (1 + np.exp(-u)), third, fourth


def _softplus(a: float) -> _Samples:
    t, dt, third, fourth = _quadrature()
    weights = dt * t ** (3 - a) / math.gamma(4 - a)
    rising = (a - 1) * a
    series = [1, math.pi**2 * rising / 6, 7 * math.pi**4 * rising * (a + 1) * (a + 2) / 360]
    tail = np.array(series) * (2 - a) * (3 - a) / math.gamma(4 - a)
    return _Samples(weights @ third, weights @ fourth, tail)


def _sigmoid(a: float) -> _Samples:
    return _softplus(a + 1)


def _swish(a: float) -> _Samples:
    softplus, sigmoid = _softplus(a), _sigmoid(a)
    return _Samples(
        _KNOTS * sigmoid.values + a * softplus.values,
        _KNOTS * sigmoid.slopes + (1 + a) * sigmoid.values,
        sigmoid.tail + a * softplus.tail,
    )


_SAMPLERS: dict[str, Callable[[float], _Samples]] = dict(
    softplus=_softplus, sigmoid=_sigmoid, swish=_swish
)
# The power of x by which each grows at order 0.
DEGREES = dict(softplus=1, sigmoid=0, swish=1)


def _coefficients(samples: _Samples) -> np.ndarray:
    """Rows of four: each Hermite piece in powers of the position within it, then the tail."""
    rise = np.diff(samples.values)
    left, right = samples.slopes[:-1] / PIECES_PER_UNIT, samples.slopes[1:] / PIECES_PER_UNIT
    cubics = [samples.values[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise]
    return np.concatenate([np.stack(cubics, axis=1).ravel(), samples.tail, [0]])


@cache
def _basis(curve: str) -> np.ndarray:
    nodes = chebyshev.chebpts1(_CHEBYSHEV_DEGREE + 1)
    sampled = np.stack([_coefficients(_SAMPLERS[curve](1 + node)) for node in nodes])
    fit = np.linalg.solve(chebyshev.chebvander(nodes, _CHEBYSHEV_DEGREE), sampled)
    return np.stack([fit, np.pad(chebyshev.chebder(fit), ((0, 1), (0, 0)))])


def curve_basis(curve: str) -> Tensor:
    """Float64: the polynomials of a curve's coefficients, and their derivatives by the order."""
    return torch.tensor(_basis(curve))


def tabulate(polynomials: Tensor, order: Tensor, dtype: torch.dtype) -> Tensor:
    """Evaluate one half of a basis at each channel's order: (C, PIECES + 1, 4)."""
    degrees = torch.arange(polynomials.shape[0], device=order.device)
    terms = stored(torch.cos(degrees * torch.acos(order.double() - 1)[:, None]))
    return (terms @ polynomials).to(dtype).reshape(-1, PIECES + 1, 4)
