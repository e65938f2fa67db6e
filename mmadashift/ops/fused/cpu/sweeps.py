"""The sweep. In NCHW a vector's lanes are pixels of one channel; in channels-last, channels."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ...curve_tables import PIECES
from .. import jobs
from ..jobs import BACKWARD, CURVE, GATE, INPUT_GRADIENT, MOMENTS, POWER
from . import pointwise
from .launch import Kernel, inlined, private
from .pointwise import Vector
from .scratch import Matrix, first_matrix, get, next_matrix, padded, put, transpose
from .simd import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    LANES,
    floats,
    lane_numbers,
    load,
    prefetch,
    splat,
    store,
    total,
    where_less,
)

FIELDS = (*jobs.Sweep._fields, *jobs.Banding._fields, "samples", "channels")
KINDS: dict[torch.dtype, Any] = {
    torch.float32: FLOAT32,
    torch.float16: FLOAT16,
    torch.bfloat16: BFLOAT16,
}

# The three ways through a map.
WHOLE_PLANES, PATCHED_PLANES, BANDS = range(3)

# How many strided vectors are taken in a row: each is a stream for the prefetcher to follow.
_STRIDED_RUN = 8
# How many consecutive vectors are summed before they join a total, to bound rounding errors.
_DENSE_RUN = 256
# The least distance at which to prefetch, in elements.
_REACH = 512


class _Constants(NamedTuple):
    """What is fixed for a sample and the lanes' channels."""

    sample_scale: Any
    centre: Vector
    scale: Vector
    offset: Vector
    second_centre: Vector
    second_scale: Vector
    # By op: the back coefficients; the leak and ceiling; the gain and digamma; or the first row
    # in the table.
    extra: Vector
    second_extra: Vector
    sharpness: Vector
    is_ramp: bool
    table: int
    table_slope: int


@inlined
def _by_channel(address: int, index: int, lanes: int, absent: float) -> Vector:
    """The values of `lanes` channels, or that of one channel in every lane if `lanes` is 0."""
    if not address:
        return splat(absent)
    return load(address, index, lanes, FLOAT32) if lanes else splat(floats(address)[index])


@inlined
def _constants(op: int, job: Any, sample: int, channel: int, lanes: int) -> _Constants:
    first, second, row = job.first_coefficients, job.second_coefficients, job.channels
    factor = floats(job.sample_scale)[sample] if job.sample_scale else np.float32(1)
    centre = _by_channel(first, jobs.CENTRE * row + channel, lanes, 0.0)
    scale = offset = second_centre = second_scale = extra = second_extra = splat(0)
    if op != MOMENTS:
        scale = _by_channel(first, jobs.SCALE * row + channel, lanes, 1.0) * factor
    if op == INPUT_GRADIENT and job.second:
        extra = _by_channel(first, jobs.BACK_SLOPE * row + channel, lanes, 0.0)
        second_extra = _by_channel(first, jobs.BACK_OFFSET * row + channel, lanes, 0.0)
    if op >= GATE:
        offset = _by_channel(first, jobs.OFFSET * row + channel, lanes, 0.0) * factor
        offset += _by_channel(second, jobs.OFFSET * row + channel, lanes, 0.0)
        second_centre = _by_channel(second, jobs.CENTRE * row + channel, lanes, 0.0)
        second_scale = _by_channel(second, jobs.SCALE * row + channel, lanes, 1.0)
    table = table_slope = 0
    if op >= CURVE:
        extra = where_less(lane_numbers(), lanes, lane_numbers() * (PIECES + 1), 0)
        start = channel * (PIECES + 1) * 16
        table, table_slope = job.table + start, job.table_slope + start if op & BACKWARD else 0
    elif op >= POWER:
        extra = _by_channel(job.table, channel, lanes, 0.0)
        second_extra = _by_channel(job.table_slope, channel, lanes, 0.0)
    elif op >= GATE:
        extra, second_extra = _by_channel(job.bounds, 0, 0, 0.0), _by_channel(job.bounds, 1, 0, 0.0)
    return _Constants(
        factor,
        centre,
        scale,
        offset,
        second_centre,
        second_scale,
        extra,
        second_extra,
        _by_channel(job.sharpness, 0, 0, 1.0),
        op >= GATE and job.ramp != 0 and floats(job.ramp)[0] > 0.5,
        table,
        table_slope,
    )


@inlined
def _run(
    op: int,
    kind: Any,
    job: Any,
    k: _Constants,
    p: Vector,
    at: int,
    count: int,
    step: int,
    lanes: int,
    ahead: int,
) -> tuple[Vector, Vector, Vector, Vector]:
    """Do `count` vectors, `step` apart, and prefetch as many in a row from element `ahead` on.

    Returns their patch sum, and the three row sums.
    """
    first, second, upstream, output = job.first, job.second, job.upstream, job.output
    patch_sum = plain_sum = first_sum = second_sum = splat(0)
    for _ in range(count):
        ahead += LANES
        prefetch(first, ahead, kind)
        if second:
            prefetch(second, ahead, kind)
        if op >= GATE and op & BACKWARD:
            prefetch(upstream, ahead, kind)
        if op != MOMENTS:
            prefetch(output, ahead, kind)
        x, other = load(first, at, lanes, kind), splat(0)
        if op == MOMENTS:
            x = x - k.centre
            patch_sum = plain_sum = plain_sum + x
            first_sum += x * x
        elif op == INPUT_GRADIENT:
            gradient = (x + p) * k.scale
            if second:
                gradient += (load(second, at, lanes, kind) - k.centre) * k.extra + k.second_extra
            store(output, at, lanes, kind, gradient)
        else:
            x = x - k.centre
            u = x * k.scale + k.offset
            if second:
                other = load(second, at, lanes, kind) - k.second_centre
                u += other * k.second_scale
            if op >= CURVE:
                y, by_u, by_p = pointwise.curve(u, p, k.extra, k.table, k.table_slope)
            elif op >= POWER:
                y, by_u, by_p = pointwise.power(u, p, k.extra, k.second_extra)
            elif k.is_ramp:
                y, by_u, by_p = pointwise.ramp(u, p, k.sharpness)
            else:
                y, by_u, by_p = pointwise.gate(u, p, k.sharpness)
                if job.bounds:
                    y, by_u, by_p = pointwise.bound(u, y, by_u, by_p, k.extra, k.second_extra)
            if op & BACKWARD:
                dy = load(upstream, at, lanes, kind)
                y = dy * by_u
                patch_sum += dy * by_p
                plain_sum += y
                first_sum += y * x
                second_sum += y * other
            store(output, at, lanes, kind, y)
        at += step
    if lanes < LANES:
        live = lane_numbers()
        patch_sum, plain_sum = (
            where_less(live, lanes, patch_sum, 0),
            where_less(live, lanes, plain_sum, 0),
        )
        first_sum, second_sum = (
            where_less(live, lanes, first_sum, 0),
            where_less(live, lanes, second_sum, 0),
        )
    return patch_sum, plain_sum, first_sum, second_sum


@inlined
def _has_sums(op: int) -> bool:
    return op == MOMENTS or (op >= GATE and op & BACKWARD != 0)


@inlined
def _mean_factors(op: int, area: int) -> tuple[Any, Any]:
    """What a patch's value and its sum are multiplied by, where they stand for a mean."""
    share, one = np.float32(1) / np.float32(area), np.float32(1)
    return share if op == INPUT_GRADIENT else one, share if op == MOMENTS else one


@inlined
def _store_row_sums(job: Any, index: int, factor: Any, plain: Any, first: Any, second: Any) -> None:
    sums, rows = floats(job.row_sums), job.samples * job.channels
    sums[index], sums[rows + index] = factor * total(plain), factor * total(first)
    if job.second:
        sums[2 * rows + index], sums[3 * rows + index] = total(plain), total(second)


@inlined
def _whole_planes(op: int, kind: Any, job: Any, begin: int, end: int) -> None:
    """NCHW with one patch. A task is one sample's channel."""
    pixels = job.pixels
    value_factor, sum_factor = _mean_factors(op, pixels)
    for plane in range(begin, end):
        k = _constants(op, job, plane // job.channels, plane % job.channels, 0)
        p = _by_channel(job.patch_values, plane, 0, 0.0) * value_factor
        patch = plain = first = second = splat(0)
        done = 0
        while done < pixels:
            lanes = min(LANES, pixels - done)
            count = min(_DENSE_RUN, max(1, (pixels - done) // LANES))
            at = plane * pixels + done
            sums = _run(op, kind, job, k, p, at, count, LANES, lanes, at + _REACH)
            patch, plain, first, second = (
                patch + sums[0],
                plain + sums[1],
                first + sums[2],
                second + sums[3],
            )
            done += count * lanes
        if _has_sums(op):
            floats(job.patch_sums)[plane] = total(patch) * sum_factor
            _store_row_sums(job, plane, k.sample_scale, plain, first, second)


@inlined
def _patched_planes(op: int, kind: Any, job: Any, begin: int, end: int, scratch: int) -> None:
    """NCHW with patches. A task is a vector of one sample's channels.

    Each band is summed down its columns of pixels, which leaves a line for each channel. Lines
    are transposed on their way from and to the tokens, whose lanes are channels.
    """
    length = padded(job.bands * job.width) + LANES
    by_position = first_matrix(scratch, length, LANES)
    values = next_matrix(by_position, LANES, length)
    sums = next_matrix(values, LANES, length)
    blocks = padded(job.channels) // LANES
    for task in range(begin, end):
        sample, channel = task // blocks, task % blocks * LANES
        if job.patch_values:
            _visit_patches(op, job, sample, channel, by_position, True)
            transpose(by_position, values)
        for lane in range(min(LANES, job.channels - channel)):
            _patched_plane(op, kind, job, sample, channel + lane, values, sums)
        if _has_sums(op):
            transpose(sums, by_position)
            _visit_patches(op, job, sample, channel, by_position, False)


@inlined
def _visit_patches(
    op: int, job: Any, sample: int, channel: int, by_position: Matrix, spreads: bool
) -> None:
    """Spread each patch's value over its positions in the lines, or collect its sum from them."""
    width, patch_width, lanes = job.width, job.patch_width, job.channels - channel
    height, band_height = job.pixels // width, job.band_size // width
    token = sample * job.bands * job.columns * job.channels + channel
    for band in range(job.bands):
        rows = min(band_height, height - band * band_height)
        for column in range(job.columns):
            left = band * width + column * patch_width
            right = min(left + patch_width, (band + 1) * width)
            value_factor, sum_factor = _mean_factors(op, rows * (right - left))
            # For the next task.
            prefetch(job.patch_values if spreads else job.patch_sums, token + LANES, FLOAT32)
            if spreads:
                value = load(job.patch_values, token, lanes, FLOAT32) * value_factor
                for position in range(left, right):
                    put(by_position, position, 0, value)
            else:
                patch = splat(0)
                for position in range(left, right):
                    patch += get(by_position, position, 0)
                store(job.patch_sums, token, lanes, FLOAT32, patch * sum_factor)
            token += job.channels


@inlined
def _patched_plane(
    op: int, kind: Any, job: Any, sample: int, channel: int, values: Matrix, sums: Matrix
) -> None:
    plane, line = sample * job.channels + channel, channel % LANES
    k = _constants(op, job, sample, channel, 0)
    width, bands = job.width, job.bands
    rows_left, band_height = job.pixels // width, job.band_size // width
    if band_height == 1:  # The line is the plane itself, and fills the lanes better in one piece.
        width, bands = job.pixels, 1
    plain = first = second = splat(0)
    at = plane * job.pixels
    for band in range(bands):
        rows = min(band_height, rows_left)
        for x in range(0, width, LANES):
            p = get(values, line, band * width + x) if job.patch_values else splat(0)
            ahead = at + x * rows + max(_REACH, rows * width)
            run = _run(op, kind, job, k, p, at + x, rows, width, min(LANES, width - x), ahead)
            if _has_sums(op):
                # The lanes past this band's end are overwritten by the next.
                put(sums, line, band * width + x, run[0])
                plain, first, second = plain + run[1], first + run[2], second + run[3]
        at, rows_left = at + rows * width, rows_left - rows
    if _has_sums(op):
        _store_row_sums(job, plane, k.sample_scale, plain, first, second)


@inlined
def _accumulate(address: int, index: int, lanes: int, is_new: bool, x: Vector) -> None:
    store(address, index, lanes, FLOAT32, x if is_new else x + load(address, index, lanes, FLOAT32))


@inlined
def _pixel_run(
    op: int, kind: Any, job: Any, task: int, column: int, pixel: int, count: int, area: int
) -> None:
    """Channels-last: all channels of `count` consecutive pixels of one patch."""
    channels, sample = job.channels, task // job.bands
    band_start = task % job.bands * job.band_size
    opens_patch, opens_band = pixel == band_start + column * job.patch_width, pixel == band_start
    token, rows = task * job.columns + column, job.samples * job.bands * channels
    value_token = token if job.is_patched else sample
    value_factor, sum_factor = _mean_factors(op, area)
    for channel in range(0, channels, LANES):
        lanes = min(LANES, channels - channel)
        k = _constants(op, job, sample, channel, lanes)
        p = _by_channel(job.patch_values, value_token * channels + channel, lanes, 0.0)
        at = (sample * job.pixels + pixel) * channels + channel
        ahead = at + channel * (count - 1) + max(_REACH, count * channels)
        patch, plain, first, second = _run(
            op, kind, job, k, p * value_factor, at, count, channels, lanes, ahead
        )
        if _has_sums(op):
            _accumulate(
                job.patch_sums, token * channels + channel, lanes, opens_patch, patch * sum_factor
            )
            index = task * channels + channel
            _accumulate(job.row_sums, index, lanes, opens_band, plain * k.sample_scale)
            _accumulate(job.row_sums, rows + index, lanes, opens_band, first * k.sample_scale)
            if job.second:
                _accumulate(job.row_sums, 2 * rows + index, lanes, opens_band, plain)
                _accumulate(job.row_sums, 3 * rows + index, lanes, opens_band, second)


@inlined
def _bands(op: int, kind: Any, job: Any, begin: int, end: int) -> None:
    """Channels-last. A task is one sample's band."""
    for task in range(begin, end):
        start = task % job.bands * job.band_size
        stop = min(start + job.band_size, job.pixels)
        for line in range(start, stop, job.width):
            for column in range(job.columns):
                left = line + column * job.patch_width
                right = min(left + job.patch_width, line + job.width, stop)
                area = (
                    (stop - start) // job.width * (right - left) if job.is_patched else job.pixels
                )
                for pixel in range(left, right, _STRIDED_RUN):
                    count = min(_STRIDED_RUN, right - pixel)
                    _pixel_run(op, kind, job, task, column, pixel, count, area)


@inlined
def do_tasks(op: int, kind: Any, walk: int, job: Any, begin: int, end: int, scratch: int) -> None:
    if walk == BANDS:
        _bands(op, kind, job, begin, end)
    elif walk == PATCHED_PLANES:
        _patched_planes(op, kind, job, begin, end, scratch)
    else:
        _whole_planes(op, kind, job, begin, end)


@inlined
def tasks_per_sample(walk: int, channels: int, bands: int) -> int:
    return bands if walk == BANDS else -(-channels // LANES) if walk == PATCHED_PLANES else channels


def scratch_size(layout: jobs.Banding) -> int:
    return 3 * LANES * (layout.bands * layout.width + 2 * LANES) if layout.is_patched else 0


@cache
def sweep_kernel(op: int, dtype: torch.dtype, walk: int) -> Kernel:
    kind = KINDS[dtype]

    def sweep(job: Any, begin: int, end: int, scratch: int) -> None:
        do_tasks(op, kind, walk, private(job), begin, end, scratch)

    return Kernel(sweep, FIELDS, variant=f"{op}_{kind.dtype}_{walk}")
