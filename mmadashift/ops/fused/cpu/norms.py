"""BatchNorm's small steps, each one task."""

from typing import Any

from ..plan import (
    BANDS_AT,
    COUNT,
    FROZEN,
    INVERSE_STD,
    LEARNING,
    OF_NORM_BIAS,
    OF_NORM_WEIGHT,
    PER_BAND,
    PER_BRANCH,
    PER_SAMPLE,
    PIVOT,
    RAW,
    SCALE,
)
from .job import add_rows, norm_of, put, set_affine
from .launch import inlined, private
from .simd import LANES, doubles, floats, load, total, whole_numbers


@inlined
def set_pivots(job: Any, kind: Any, is_channels_last: bool) -> None:
    """A frozen norm's mean, or that of four pixels. It also sets a frozen norm's coefficients."""
    channels = job.channels
    for branch in range(2):
        norm, _, _, mean, var, _, _, _ = norm_of(job, branch)
        pivots = floats(job.coefficients + 4 * (PER_BRANCH * branch + PIVOT) * channels)
        for channel in range(channels if norm > RAW else 0):
            pivots[channel] = floats(mean)[channel] if norm == FROZEN else 0
            for eighth in range(1, 8 if norm == LEARNING else 0, 2):
                pixel = job.pixels * eighth // 8
                at = (
                    pixel * channels + channel if is_channels_last else channel * job.pixels + pixel
                )
                pivots[channel] += total(load(job.s if branch else job.x, at, 1, kind)) / 4
        if norm == FROZEN:
            set_affine(job, branch, mean, var, 0)


def statistics(job: Any, begin: int, end: int, scratch: int) -> None:
    job = private(job)
    channels, shared, work = job.channels, doubles(job.shared), floats(scratch)
    for branch in range(2):
        norm, _, _, mean, var, steps, momentum, _ = norm_of(job, branch)
        if norm == FROZEN:
            set_affine(job, branch, mean, var, 0)
        if norm != LEARNING:
            continue
        rows = floats(job.coefficients + 4 * PER_BRANCH * branch * channels)
        for channel in range(0, channels if job.sums else 0, LANES):
            for row in range(2):
                first = BANDS_AT + 2 * branch + row
                put(
                    job,
                    scratch,
                    row,
                    channel,
                    add_rows(job, first, PER_BAND, job.samples * job.bands, channel),
                )
        for channel in range(channels):
            at, count = 2 * branch * channels + channel, float(job.samples * job.pixels)
            if job.sums:
                # A rank without samples has no pivot.
                pivot, plain = (
                    rows[PIVOT * channels + channel] if count else 0.0,
                    work[channel] + 0.0,
                )
                squares = work[channels + channel] + pivot * (2 * plain + count * pivot)
                plain += count * pivot
            else:
                plain, squares, count = (
                    shared[at],
                    shared[at + channels],
                    shared[4 * channels + channel],
                )
            if job.sums and job.shared:
                shared[at], shared[at + channels], shared[4 * channels + channel] = (
                    plain,
                    squares,
                    count,
                )
                continue
            centre = plain / count
            variance = squares / count - centre * centre
            variance = 0.0 if variance < 0 else variance
            work[channel], work[channels + channel] = centre, variance
            work[2 * channels + channel], rows[COUNT * channels + channel] = (
                centre - work[channel],
                count,
            )
            unbiased = variance * count / max(count - 1, 1)
            floats(mean)[channel] = (1 - momentum) * floats(mean)[channel] + momentum * centre
            floats(var)[channel] = (1 - momentum) * floats(var)[channel] + momentum * unbiased
        if not (job.sums and job.shared):
            set_affine(job, branch, scratch, scratch + 4 * channels, scratch + 8 * channels)
            whole_numbers(steps)[0] += 1


def norm_gradients(job: Any, begin: int, end: int, scratch: int) -> None:
    job = private(job)
    channels, shared, first = (
        job.channels,
        doubles(job.shared),
        BANDS_AT + PER_BAND * job.samples * job.bands,
    )
    for row in range(PER_SAMPLE if job.gradients else 0):
        for channel in range(0, channels, LANES):
            put(
                job,
                job.gradients,
                row,
                channel,
                add_rows(job, first + row, PER_SAMPLE, job.samples, channel),
            )
    for branch in range(2):
        norm, back = norm_of(job, branch)[0], floats(job.sums + 8 * branch * channels)
        rows = floats(job.coefficients + 4 * PER_BRANCH * branch * channels)
        own = floats(job.gradients + 8 * branch * channels)
        for channel in range(channels if norm > RAW else 0):
            at, inverse_std = (
                2 * branch * channels + channel,
                rows[INVERSE_STD * channels + channel],
            )
            if job.gradients:
                own[OF_NORM_WEIGHT * channels + channel] *= inverse_std
                of_weight = own[OF_NORM_WEIGHT * channels + channel] + 0.0
                of_bias = own[OF_NORM_BIAS * channels + channel] + 0.0
            else:
                of_weight, of_bias = shared[at], shared[at + channels]
            if job.gradients and job.shared:
                shared[at], shared[at + channels] = of_weight, of_bias
            elif norm == LEARNING:
                share = -rows[SCALE * channels + channel] / rows[COUNT * channels + channel]
                back[channel], back[channels + channel] = (
                    share * of_weight * inverse_std,
                    share * of_bias,
                )
