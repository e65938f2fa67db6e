"""The one record that every kernel of a site is given, and rows of C values in it."""

from typing import Any

import numpy as np

from ..plan import CENTRE, INVERSE_STD, KERNELS, OFFSET, PER_BRANCH, SCALE, Banding
from .launch import called, inlined
from .pointwise import Vector
from .simd import FLOAT32, LANES, floats, load, splat, sqrt, store

SIZES = (
    *Banding._fields,
    "samples",
    "channels",
    "count",
    "x_norm",
    "s_norm",
    "has_tokens",
    "is_global",
)
_FOR_INFERENCE = ("affine", "heads", "element_size", "tokens", "output")
FIELDS = tuple(dict.fromkeys((*SIZES, *" ".join(KERNELS.values()).split(), *_FOR_INFERENCE)))
FLOATS = [name for name in FIELDS if name.endswith(("eps", "momentum"))]


@inlined
def get(job: Any, address: int, row: int, channel: int) -> Vector:
    return load(address, row * job.channels + channel, job.channels - channel, FLOAT32)


@inlined
def put(job: Any, address: int, row: int, channel: int, x: Vector) -> None:
    store(address, row * job.channels + channel, job.channels - channel, FLOAT32, x)


@inlined
def add_rows(job: Any, first: int, stride: int, count: int, channel: int) -> Vector:
    total = splat(0)
    for row in range(first, first + stride * count, stride):
        total += get(job, job.sums, row, channel)
    return total


@inlined
def factor_of(job: Any, sample: int) -> Any:
    return floats(job.sample_scale)[sample] if job.sample_scale else np.float32(1)


@inlined
def norm_of(job: Any, branch: int) -> tuple[Any, ...]:
    """Its kind, and its arguments."""
    if branch:
        return (
            job.s_norm,
            job.s_weight,
            job.s_bias,
            job.s_mean,
            job.s_var,
            job.s_steps,
            job.s_momentum,
            job.s_eps,
        )
    return (
        job.x_norm,
        job.x_weight,
        job.x_bias,
        job.x_mean,
        job.x_var,
        job.x_steps,
        job.x_momentum,
        job.x_eps,
    )


@called
def set_affine(job: Any, branch: int, centres: int, variances: int, roundings: int) -> None:
    """From the addresses of three rows. A rounding is what a large mean has lost in fp32."""
    _, weight, bias, _, _, _, _, eps = norm_of(job, branch)
    rows = job.coefficients + 4 * PER_BRANCH * branch * job.channels
    for channel in range(0, job.channels, LANES):
        inverse_std = 1 / sqrt(get(job, variances, 0, channel) + eps)
        scale, offset = get(job, weight, 0, channel) * inverse_std, get(job, bias, 0, channel)
        if roundings:
            offset = offset - get(job, roundings, 0, channel) * scale
        put(job, rows, CENTRE, channel, get(job, centres, 0, channel))
        put(job, rows, SCALE, channel, scale)
        put(job, rows, OFFSET, channel, offset)
        put(job, rows, INVERSE_STD, channel, inverse_std)
