"""The activations that have kernels, each described for `site.run_fused`."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..curve_tables import tabulate
from . import jobs
from .site import Pointwise


def sigmoid_gate(
    shift: Callable[[Sequence[Tensor]], Tensor], grid: int, reads_branches: bool = False
) -> Pointwise:
    return Pointwise(jobs.GATE, shift, grid, reads_branches)


def power(order: Tensor) -> Pointwise:
    return Pointwise(
        jobs.POWER,
        lambda _: order,
        table=lambda a: torch.lgamma(2 - a).neg_().exp_(),
        table_slope=lambda a: torch.digamma(2 - a),
    )


def curve(order: Tensor, basis: Tensor) -> Pointwise:
    """For a curve of degree 1."""
    return Pointwise(
        jobs.CURVE,
        lambda _: order,
        table=lambda a: tabulate(basis[0], a, torch.float32),
        table_slope=lambda a: tabulate(basis[1], a, torch.float32),
    )
