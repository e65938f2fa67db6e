"""What the kernels share: the names of `plan` as constants, and rows of C values."""

import inspect

import triton
import triton.language as tl

from .. import plan

POWER, TABLE = tl.constexpr(plan.POWER), tl.constexpr(plan.TABLE)
RAW, FROZEN, LEARNING = map(tl.constexpr, (plan.RAW, plan.FROZEN, plan.LEARNING))
CENTRE, SCALE, OFFSET = map(tl.constexpr, (plan.CENTRE, plan.SCALE, plan.OFFSET))
INVERSE_STD, PIVOT, COUNT = map(tl.constexpr, (plan.INVERSE_STD, plan.PIVOT, plan.COUNT))
PER_BRANCH, BANDS_AT = tl.constexpr(plan.PER_BRANCH), tl.constexpr(plan.BANDS_AT)
PER_BAND, PER_SAMPLE = tl.constexpr(plan.PER_BAND), tl.constexpr(plan.PER_SAMPLE)
OF_GAIN, OF_BIAS = tl.constexpr(plan.OF_GAIN), tl.constexpr(plan.OF_BIAS)
OF_NORM_WEIGHT, OF_NORM_BIAS = tl.constexpr(plan.OF_NORM_WEIGHT), tl.constexpr(plan.OF_NORM_BIAS)

# Triton would compile anew for each size that is 1 or a multiple of 16, and would trust later
# parameters to be aligned as the first were.
_UNSPECIALISED = """samples pixels bands band_size width patch_width patches gain bias values
sharpness bounds ramp table table_slope sample_scale of_x_tokens of_s_tokens"""
_NORM_PARTS = ("weight", "bias", "mean", "var", "steps")


def kernel(function: object) -> triton.JITFunction:
    names = {*_UNSPECIALISED.split(), *(f"{b}_{part}" for b in "xs" for part in _NORM_PARTS)}
    own = list(inspect.signature(function).parameters)  # type: ignore[arg-type]
    return triton.jit(function, do_not_specialize=[name for name in own if name in names])


@triton.jit
def get(table: tl.tensor, row: tl.tensor, channel: tl.tensor, K: tl.constexpr) -> tl.tensor:
    return tl.load(table + row * K.channels + channel, channel < K.channels, 0.0)


@triton.jit
def put(
    table: tl.tensor, row: tl.tensor, channel: tl.tensor, x: tl.tensor, K: tl.constexpr
) -> None:
    tl.store(table + row * K.channels + channel, x, channel < K.channels)


@triton.jit
def affine(
    coefficients: tl.tensor,
    branch: tl.constexpr,
    norm: tl.constexpr,
    channel: tl.tensor,
    K: tl.constexpr,
) -> tuple:
    """A branch's centre, scale and offset."""
    centre = tl.zeros(channel.shape, tl.float32)
    scale, offset = centre + 1, centre
    if norm > RAW:
        centre = get(coefficients, PER_BRANCH * branch + CENTRE, channel, K)
        scale = get(coefficients, PER_BRANCH * branch + SCALE, channel, K)
        offset = get(coefficients, PER_BRANCH * branch + OFFSET, channel, K)
    return centre, scale, offset


@triton.jit
def set_affine(
    coefficients: tl.tensor,
    branch: tl.constexpr,
    channel: tl.tensor,
    centre: tl.tensor,
    rounding: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    eps: tl.tensor,
    K: tl.constexpr,
) -> None:
    """`rounding` is what a large mean has lost as the fp32 number `centre`."""
    inverse_std = 1 / tl.sqrt(variance + eps)
    scale = get(weight, 0, channel, K) * inverse_std
    put(coefficients, PER_BRANCH * branch + CENTRE, channel, centre, K)
    put(coefficients, PER_BRANCH * branch + SCALE, channel, scale, K)
    offset = get(bias, 0, channel, K) - rounding * scale
    put(coefficients, PER_BRANCH * branch + OFFSET, channel, offset, K)
    put(coefficients, PER_BRANCH * branch + INVERSE_STD, channel, inverse_std, K)


@triton.jit
def factor_of(sample_scale: tl.tensor, sample: tl.tensor) -> tl.tensor:
    factor = 1.0
    if sample_scale is not None:
        factor = tl.load(sample_scale + sample)
    return factor
