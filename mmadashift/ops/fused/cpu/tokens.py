"""The kernels between patch means and the shift. A task is one sample."""

from typing import Any

from .. import plan
from ..plan import BANDS_AT, PER_BAND, PER_SAMPLE, RAW
from .job import factor_of, get, put
from .launch import called, inlined, private
from .pointwise import Vector
from .simd import LANES, lane_numbers, splat, sqrt, total, where_less


@inlined
def _band_total(job: Any, row: int, sample: int, channel: int) -> Vector:
    sums = splat(0)
    for band in range(sample * job.bands, (sample + 1) * job.bands):
        sums += get(job, job.sums, BANDS_AT + PER_BAND * band + row, channel)
    return sums


@inlined
def _normalised(job: Any, branch: int, token: int, channel: int) -> tuple[Vector, Vector]:
    """A patch's mean of the normalised branch, and that of the branch less its centre."""
    mean = get(job, job.s_means if branch else job.x_means, token, channel)
    if (job.s_norm if branch else job.x_norm) == RAW:
        return mean, mean
    rows = job.coefficients + 4 * plan.PER_BRANCH * branch * job.channels
    mean += get(job, rows, plan.PIVOT, channel) - get(job, rows, plan.CENTRE, channel)
    return mean * get(job, rows, plan.SCALE, channel) + get(job, rows, plan.OFFSET, channel), mean


@called
def pool_sample(job: Any, sample: int, x_tokens: int, s_tokens: int, adds_bands: bool) -> None:
    job = private(job)
    for branch in range((2 if job.s_norm else 1) if adds_bands else 0):
        for channel in range(0, job.channels, LANES):
            mean = _band_total(job, 2 * branch, sample, channel) / job.pixels
            put(job, job.s_means if branch else job.x_means, sample, channel, mean)
    factor = factor_of(job, sample)
    for token in range(sample * job.count, (sample + 1) * job.count):
        for channel in range(0, job.channels, LANES):
            value = _normalised(job, 0, token, channel)[0] * factor
            if s_tokens:
                put(job, s_tokens, token, channel, _normalised(job, 1, token, channel)[0])
            elif job.s_norm:
                value += _normalised(job, 1, token, channel)[0]
            put(job, x_tokens, token, channel, value)


@called
def normalise_token(job: Any, tokens: int, token: int, gain: int, bias: int) -> Vector:
    """A layer norm in place, with a gain and a bias unless they are 0. Returns 1/std."""
    job, channels = private(job), job.channels
    sums = squares = splat(0)
    for channel in range(0, channels, LANES):
        sums += get(job, tokens, token, channel)
    mean = splat(total(sums)) / channels
    for channel in range(0, channels, LANES):
        centred = get(job, tokens, token, channel) - mean
        centred = where_less(lane_numbers(), channels - channel, centred, 0)
        squares += centred * centred
    inverse_std = 1 / sqrt(splat(total(squares)) / channels + job.eps)
    for channel in range(0, channels, LANES):
        x = (get(job, tokens, token, channel) - mean) * inverse_std
        if gain:
            x = x * get(job, gain, 0, channel) + get(job, bias, 0, channel)
        put(job, tokens, token, channel, x)
    return inverse_std


def pool(job: Any, begin: int, end: int, scratch: int) -> None:
    for sample in range(begin, end):
        pool_sample(job, sample, job.x_tokens, job.s_tokens, not job.is_patched)


def global_shift(job: Any, begin: int, end: int, scratch: int) -> None:
    for sample in range(begin, end):
        pool_sample(job, sample, job.values, 0, True)
        normalise_token(job, job.values, sample, job.gain, job.bias)


@called
def _put_shares(job: Any, sample: int) -> None:
    """The bands' sums, with what has come through the shift."""
    job = private(job)
    row = BANDS_AT + PER_BAND * job.samples * job.bands + PER_SAMPLE * sample
    for channel in range(0, job.channels, LANES):
        put(job, job.sums, row + plan.OF_BIAS, channel, _band_total(job, 0, sample, channel))
        if not job.is_global:
            put(job, job.sums, row + plan.OF_GAIN, channel, splat(0))
        for branch in range(2):
            plain = _band_total(job, 1, sample, channel)
            centred = _band_total(job, 2 + branch, sample, channel)
            of_tokens = job.of_s_tokens if branch and job.of_s_tokens else job.of_x_tokens
            count = job.count if of_tokens and (job.s_norm if branch else job.x_norm) > RAW else 0
            for token in range(sample * count, (sample + 1) * count):
                gradient = get(job, of_tokens, token, channel)
                plain += gradient
                centred += gradient * _normalised(job, branch, token, channel)[1]
            factor = 1 if branch else factor_of(job, sample)
            put(job, job.sums, row + plan.OF_NORM_WEIGHT + 2 * branch, channel, centred * factor)
            put(job, job.sums, row + plan.OF_NORM_BIAS + 2 * branch, channel, plain * factor)


def sample_gradients(job: Any, begin: int, end: int, scratch: int) -> None:
    for sample in range(begin, end):
        _put_shares(job, sample)


def global_shift_backward(job: Any, begin: int, end: int, scratch: int) -> None:
    job = private(job)
    tokens, channels = job.of_x_tokens, job.channels
    for sample in range(begin, end):
        row = BANDS_AT + PER_BAND * job.samples * job.bands + PER_SAMPLE * sample
        pool_sample(job, sample, tokens, 0, False)
        inverse_std = normalise_token(job, tokens, sample, 0, 0)
        plain = along = splat(0)
        for channel in range(0, channels, LANES):
            of_shift = _band_total(job, 0, sample, channel)
            standard = get(job, tokens, sample, channel)
            put(job, job.sums, row + plan.OF_GAIN, channel, of_shift * standard)
            scaled = of_shift * get(job, job.gain, 0, channel)
            put(job, scratch, 0, channel, scaled)
            plain, along = plain + scaled, along + scaled * standard
        plain, along = splat(total(plain)) / channels, splat(total(along)) / channels
        for channel in range(0, channels, LANES):
            scaled, standard = get(job, scratch, 0, channel), get(job, tokens, sample, channel)
            put(job, tokens, sample, channel, (scaled - plain - standard * along) * inverse_std)
        _put_shares(job, sample)
