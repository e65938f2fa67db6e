"""The fractional activations that have kernels, each described for `site.run_fused`."""

import torch
from torch import Tensor

from ..curve_tables import tabulate
from .plan import PARAMETER, POWER, TABLE
from .site import Pointwise


def power(order: Tensor) -> Pointwise:
    return Pointwise(
        POWER,
        PARAMETER,
        [order.float().contiguous()],
        table=lambda a: torch.lgamma(2 - a).neg_().exp_(),
        table_slope=lambda a: torch.digamma(2 - a),
    )


def curve(order: Tensor, basis: Tensor, memo: list[Tensor]) -> Pointwise:
    """For a curve of degree 1. Inference on a CPU keeps the last order and its table in `memo`."""
    # On a GPU, comparing the orders would wait for the card.
    remembers = order.is_cpu and not torch.is_grad_enabled()

    def table(a: Tensor) -> Tensor:
        if remembers and memo and torch.equal(memo[0], a):
            return memo[1]
        values = tabulate(basis[0], a, torch.float32)
        memo[:] = [a.clone(), values] if remembers else []
        return values

    return Pointwise(
        TABLE,
        PARAMETER,
        [order.float().contiguous()],
        table=table,
        table_slope=lambda a: tabulate(basis[1], a, torch.float32),
    )
