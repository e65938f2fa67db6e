"""The small steps. A task is one vector of channels."""

from functools import cache
from typing import Any

from .. import jobs
from .launch import Kernel, inlined, private
from .pointwise import Vector
from .simd import FLOAT32, LANES, floats, load, splat, sqrt, store, where_less


@inlined
def _get(job: Any, address: int, row: int, channel: int) -> Vector:
    return load(address, row * job.channels + channel, job.channels - channel, FLOAT32)


@inlined
def _put(job: Any, address: int, row: int, channel: int, x: Vector) -> None:
    store(address, row * job.channels + channel, job.channels - channel, FLOAT32, x)


@inlined
def _add_parts(job: Any, channel: int) -> tuple[Vector, Vector]:
    first = second = splat(0)
    for part in range(job.parts):
        first += _get(job, job.row_sums, part, channel)
        second += _get(job, job.row_sums, job.parts + part, channel)
    return first, second


@inlined
def _sample_scale(job: Any, sample: int) -> Vector:
    return splat(floats(job.sample_scale)[sample]) if job.sample_scale else splat(1)


def _fold(job: Any, begin: int, end: int, scratch: int) -> None:
    job = private(job)
    for channel in range(begin * LANES, end * LANES, LANES):
        centre = pivot = _get(job, job.pivot, 0, channel)
        variance = running_var = _get(job, job.running_var, 0, channel)
        rounding = splat(0)
        if job.row_sums:
            count = job.values_per_channel
            plain, squares = _add_parts(job, channel)
            drift = plain / count
            variance = squares / count - drift * drift
            centre, variance = pivot + drift, where_less(variance, 0, 0, variance)
            # What a large mean loses as one fp32 number.
            rounding = drift - (centre - pivot)
            kept, unbiased = 1 - job.momentum, variance * (count / (count - 1))
            running_mean = _get(job, job.running_mean, 0, channel)
            _put(job, job.running_mean, 0, channel, kept * running_mean + job.momentum * centre)
            _put(job, job.running_var, 0, channel, kept * running_var + job.momentum * unbiased)
        inverse_std = 1 / sqrt(variance + job.eps)
        scale, offset = (
            _get(job, job.weight, 0, channel) * inverse_std,
            _get(job, job.bias, 0, channel),
        )
        offset = offset - rounding * scale
        _put(job, job.coefficients, jobs.CENTRE, channel, centre)
        _put(job, job.coefficients, jobs.SCALE, channel, scale)
        _put(job, job.coefficients, jobs.OFFSET, channel, offset)
        _put(job, job.coefficients, jobs.INVERSE_STD, channel, inverse_std)

        for sample in range(job.samples):
            factor = _sample_scale(job, sample)
            for token in range(sample * job.patches, (sample + 1) * job.patches):
                mean = _get(job, job.means, token, channel) - (centre - pivot)
                _put(job, job.means, token, channel, mean)
                value = factor * (mean * scale + offset)
                if job.other_tokens:
                    value += _get(job, job.other_tokens, token, channel)
                _put(job, job.tokens, token, channel, value)


def _unfold(job: Any, begin: int, end: int, scratch: int) -> None:
    job = private(job)
    for channel in range(begin * LANES, end * LANES, LANES):
        plain, centred = _add_parts(job, channel)
        for sample in range(job.samples):
            factor = _sample_scale(job, sample)
            for token in range(sample * job.patches, (sample + 1) * job.patches):
                gradient = factor * _get(job, job.token_gradient, token, channel)
                plain += gradient
                centred += gradient * _get(job, job.means, token, channel)
        inverse_std = _get(job, job.coefficients, jobs.INVERSE_STD, channel)
        by_weight = centred * inverse_std
        _put(job, job.weight_gradient, 0, channel, by_weight)
        _put(job, job.bias_gradient, 0, channel, plain)
        share = _get(job, job.coefficients, jobs.SCALE, channel) / -job.values_per_channel
        _put(job, job.coefficients, jobs.BACK_SLOPE, channel, share * by_weight * inverse_std)
        _put(job, job.coefficients, jobs.BACK_OFFSET, channel, share * plain)


@cache
def fold_kernel() -> Kernel:
    return Kernel(_fold, jobs.Fold._fields + jobs.Extents._fields, floats=("momentum", "eps"))


@cache
def unfold_kernel() -> Kernel:
    return Kernel(_unfold, jobs.Unfold._fields + jobs.Extents._fields)
