"""BatchNorm's small steps, in NumPy, whose calls cost less than torch's on a few rows."""

from typing import Any

import numpy as np
from torch import Tensor

from .. import plan as rows
from ..plan import BANDS_AT, FROZEN, LEARNING, PER_BAND, PER_SAMPLE, RAW, Plan


def _branches(plan: Plan, coefficients: Tensor) -> list[tuple[int, int, np.ndarray]]:
    """The number, the kind and the coefficients of each branch that has a norm."""
    both = coefficients.numpy().reshape(2, rows.PER_BRANCH, -1)
    kinds = enumerate((plan.form.x_norm, plan.form.s_norm))
    return [(index, kind, both[index]) for index, kind in kinds if kind > RAW]


def _set_affine(own: np.ndarray, norm: Any, mean: np.ndarray, variance: np.ndarray) -> None:
    own[rows.CENTRE], own[rows.INVERSE_STD] = mean, 1 / np.sqrt(variance + norm[6])
    own[rows.SCALE] = scale = norm[0].detach().numpy() * own[rows.INVERSE_STD]
    # Less what a large mean has lost as an fp32 number.
    own[rows.OFFSET] = norm[1].detach().numpy() - (mean - own[rows.CENTRE]) * scale


@np.errstate(all="ignore")
def set_pivots(plan: Plan, x: Tensor, s: Any, coefficients: Tensor, norms: Any) -> None:
    """A frozen norm's mean, or that of four pixels. It also sets a frozen norm's coefficients."""
    for index, kind, own in _branches(plan, coefficients):
        norm, pixels = norms[7 * index :], plan.banding.pixels
        if kind == FROZEN:
            own[rows.PIVOT] = norm[2].numpy()
            _set_affine(own, norm, own[rows.PIVOT], norm[3].numpy())
        elif plan.samples:
            sample = (s if index else x)[0].flatten(1)[:, pixels // 8 :: -(-pixels // 4)]
            own[rows.PIVOT] = sample.detach().float().numpy().mean(1)
        else:
            own[rows.PIVOT] = 0


@np.errstate(all="ignore")
def statistics(plan: Plan, coefficients: Tensor, sums: Any, shared: Any, *norms: Any) -> None:
    totals = np.empty((5, plan.channels)) if shared is None else shared.numpy()
    for index, kind, own in _branches(plan, coefficients):
        norm, pair = norms[7 * index :], totals[2 * index : 2 * index + 2]
        mean, variance = norm[2].numpy(), norm[3].numpy()
        if kind == LEARNING and sums is not None:
            by_band = sums.numpy()[BANDS_AT : len(sums) - PER_SAMPLE * plan.samples]
            plain, squares = (by_band[2 * index + row :: PER_BAND].sum(0, float) for row in (0, 1))
            totals[4], pivot = plan.samples * plan.banding.pixels, own[rows.PIVOT]
            pair[0] = plain + totals[4] * pivot
            pair[1] = squares + pivot * (plain + pair[0])
        if kind == FROZEN:
            _set_affine(own, norm, mean, variance)
        elif sums is None or shared is None:
            own[rows.COUNT], centre = totals[4], pair[0] / totals[4]
            spread, count = np.maximum(pair[1] / totals[4] - centre**2, 0), totals[4, 0]
            _set_affine(own, norm, centre, spread)
            mean += norm[5] * (centre - mean)
            variance += norm[5] * (spread * (count / max(count - 1, 1)) - variance)
            norm[4].numpy()[...] += 1


@np.errstate(all="ignore")
def norm_gradients(
    plan: Plan, coefficients: Tensor, sums: Tensor, shared: Any, gradients: Any
) -> None:
    table = sums.numpy()
    if gradients is not None:
        by_sample = table[len(table) - PER_SAMPLE * plan.samples :]
        by_sample.reshape(-1, *gradients.shape).sum(0, out=gradients.numpy())
    totals = shared.numpy() if gradients is None else gradients.numpy()[rows.OF_NORM_WEIGHT :]
    for index, kind, own in _branches(plan, coefficients):
        pair = slice(2 * index, 2 * index + 2)
        if gradients is not None:
            totals[2 * index] *= own[rows.INVERSE_STD]
        if gradients is not None and shared is not None:
            shared.numpy()[pair] = totals[pair]
        elif kind == LEARNING:
            table[pair] = totals[pair] * (-own[rows.SCALE] / own[rows.COUNT])
            table[2 * index] *= own[rows.INVERSE_STD]
