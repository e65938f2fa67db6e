"""The ways through a map. In NCHW a vector's lanes are pixels of one channel; else channels."""

from typing import Any

import numpy as np

from ..plan import BANDS_AT, LEARNING, PER_BAND
from . import job as rows
from .launch import inlined
from .maps import MOMENTS, WRITE_GRADIENTS, Pass, Run, by_channel, do_run, has_sums, patch_tables
from .scratch import Matrix, first_matrix, get, next_matrix, padded, put, transpose
from .simd import FLOAT32, LANES, floats, prefetch, splat, total

WHOLE_PLANES, PATCHED_PLANES, BANDS = range(3)
# How many strided vectors are taken in a row: each is a stream for the prefetcher to follow.
_STRIDED_RUN = 8
# How many consecutive vectors are summed before they join a total, to bound rounding errors.
_DENSE_RUN = 256
# The least distance at which to prefetch, in elements.
_REACH = 512


@inlined
def _mean_factors(step: int, area: int) -> tuple[Any, Any]:
    """What a patch's value and its sum are multiplied by, where they stand for a mean."""
    share, one = np.float32(1) / np.float32(area), np.float32(1)
    return share if step == WRITE_GRADIENTS else one, share if step == MOMENTS else one


@inlined
def _added(sums: Any, more: Any) -> Any:
    return sums[0] + more[0], sums[1] + more[1], sums[2] + more[2], sums[3] + more[3]


@inlined
def _put_plane_sums(step: int, job: Any, sample: int, channel: int, sums: Any) -> None:
    """A plane's sums stand in its sample's first band."""
    at = (BANDS_AT + PER_BAND * sample * job.bands) * job.channels + channel
    for row in range(PER_BAND if has_sums(step) else 0):
        floats(job.sums)[at + row * job.channels] = total(sums[row])


@inlined
def _whole_plane(how: Pass, job: Any, plane: int) -> None:
    pixels, sample, channel = job.pixels, plane // job.channels, plane % job.channels
    p_table, q_table, _, _ = patch_tables(how.step, job)
    index, factor = plane if job.has_tokens else channel, _mean_factors(how.step, pixels)[0]
    p, q = by_channel(p_table, index, 0) * factor, by_channel(q_table, index, 0) * factor
    sums, done = (splat(0), splat(0), splat(0), splat(0)), 0
    while done < pixels:
        lanes, count = min(LANES, pixels - done), min(_DENSE_RUN, max(1, (pixels - done) // LANES))
        at = plane * pixels + done
        run = Run(at, count, LANES, lanes, at + _REACH, sample, channel, 0)
        sums = _added(sums, do_run(how, job, run, p, q))
        done += count * lanes
    _put_plane_sums(how.step, job, sample, channel, sums)


@inlined
def _patched_planes(how: Pass, job: Any, task: int, scratch: int) -> None:
    """A task is a vector of one sample's channels.

    Each band is summed down its columns of pixels, which leaves a line for each channel. Lines
    are transposed on their way from and to the tokens, whose lanes are channels.
    """
    length, blocks = padded(job.bands * job.width) + LANES, padded(job.channels) // LANES
    by_position = first_matrix(scratch, length, LANES)
    first = next_matrix(by_position, LANES, length)
    # No pass has more than two tables, so each has a matrix of lines to itself.
    lines = first, next_matrix(first, LANES, length)
    tables, sample, channel = patch_tables(how.step, job), task // blocks, task % blocks * LANES
    for index in range(2):
        if tables[index]:
            _visit_patches(how.step, job, sample, channel, by_position, tables[index], True)
            transpose(by_position, lines[index])
    for row in range(PER_BAND * job.bands if has_sums(how.step) else 0):
        rows.put(job, job.sums, BANDS_AT + PER_BAND * sample * job.bands + row, channel, splat(0))
    for lane in range(min(LANES, job.channels - channel)):
        _patched_plane(how, job, sample, channel + lane, lines)
    for index in range(2):
        if tables[2 + index]:
            transpose(lines[1 - index], by_position)
            _visit_patches(how.step, job, sample, channel, by_position, tables[2 + index], False)


@inlined
def _visit_patches(
    step: int, job: Any, sample: int, channel: int, line: Matrix, table: int, spreads: bool
) -> None:
    """Spread each patch's value over its positions in the lines, or collect its sum from them."""
    width, token = job.width, sample * job.count
    for band in range(job.bands):
        height = min(job.band_size, job.pixels - band * job.band_size) // width
        for left in range(band * width, (band + 1) * width, job.patch_width):
            right = min(left + job.patch_width, (band + 1) * width)
            value_factor, sum_factor = _mean_factors(step, height * (right - left))
            prefetch(table, token * job.channels + channel + LANES, FLOAT32)  # For the next task.
            value = rows.get(job, table, token, channel) * value_factor if spreads else splat(0)
            for position in range(left, right):
                if spreads:
                    put(line, position, 0, value)
                else:
                    value += get(line, position, 0)
            if not spreads:
                rows.put(job, table, token, channel, value * sum_factor)
            token += 1


@inlined
def _patched_plane(how: Pass, job: Any, sample: int, channel: int, lines: Any) -> None:
    line, width, bands = channel % LANES, job.width, job.bands
    rows_left, band_height = job.pixels // width, job.band_size // width
    if band_height == 1:  # The line is the plane itself, and fills the lanes better in one piece.
        width, bands = job.pixels, 1
    sums = splat(0), splat(0), splat(0), splat(0)
    at = (sample * job.channels + channel) * job.pixels
    for band in range(bands):
        height = min(band_height, rows_left)
        for x in range(0, width, LANES):
            place, ahead = band * width + x, at + x * height + max(_REACH, height * width)
            run = Run(at + x, height, width, min(LANES, width - x), ahead, sample, channel, 0)
            more = do_run(how, job, run, get(lines[0], line, place), get(lines[1], line, place))
            if has_sums(how.step):
                # The lanes past this band's end are overwritten by the next.
                put(lines[1], line, place, more[0])
                sums = _added(sums, more)
            if how.step == MOMENTS:
                put(lines[0], line, place, more[2])
        at, rows_left = at + height * width, rows_left - height
    _put_plane_sums(how.step, job, sample, channel, sums)


@inlined
def _accumulate(job: Any, table: int, row: int, channel: int, is_new: bool, x: Any) -> None:
    if table:
        rows.put(job, table, row, channel, x if is_new else x + rows.get(job, table, row, channel))


@inlined
def _pixels(how: Pass, job: Any, task: int, column: int, pixel: int, count: int, area: int) -> None:
    """Channels-last: all channels of `count` consecutive pixels of one patch."""
    channels, sample, start = job.channels, task // job.bands, task % job.bands * job.band_size
    value_factor, sum_factor = _mean_factors(how.step, area)
    token = task * job.columns + column if job.is_patched else sample * job.has_tokens
    p_table, q_table, first_table, third_table = patch_tables(how.step, job)
    first = (sample * job.pixels + pixel) * channels
    # With frozen norms nobody reads a patched map's forward sums.
    is_frozen = max(job.x_norm, job.s_norm) < LEARNING
    band_sums = 0 if how.step == MOMENTS and job.is_patched and is_frozen else job.sums
    is_new = pixel == start + column * job.patch_width
    for channel in range(0, channels, LANES):
        lanes = min(LANES, channels - channel)
        ahead = first + channel * count + max(_REACH, count * channels)
        p = by_channel(p_table, token * channels + channel, lanes) * value_factor
        q = by_channel(q_table, token * channels + channel, lanes) * value_factor
        run = Run(first + channel, count, channels, lanes, ahead, sample, channel, lanes)
        sums = do_run(how, job, run, p, q)
        if has_sums(how.step):
            _accumulate(job, first_table, token, channel, is_new, sums[0] * sum_factor)
            _accumulate(job, third_table, token, channel, is_new, sums[2] * sum_factor)
            for row, x in enumerate(sums, BANDS_AT + PER_BAND * task):
                _accumulate(job, band_sums, row, channel, pixel == start, x)


@inlined
def _band(how: Pass, job: Any, task: int) -> None:
    start = task % job.bands * job.band_size
    stop = min(start + job.band_size, job.pixels)
    for line in range(start, stop, job.width):
        for column in range(job.columns):
            left = line + column * job.patch_width
            right = min(left + job.patch_width, line + job.width, stop)
            area = (stop - start) // job.width * (right - left) if job.is_patched else job.pixels
            for pixel in range(left, right, _STRIDED_RUN):
                _pixels(how, job, task, column, pixel, min(_STRIDED_RUN, right - pixel), area)


@inlined
def do_tasks(how: Pass, walk: int, job: Any, begin: int, end: int, scratch: int) -> None:
    for task in range(begin, end):
        if walk == BANDS:
            _band(how, job, task)
        elif walk == PATCHED_PLANES:
            _patched_planes(how, job, task, scratch)
        else:
            _whole_plane(how, job, task)


@inlined
def tasks_per_sample(walk: int, channels: int, bands: int) -> int:
    return bands if walk == BANDS else -(-channels // LANES) if walk == PATCHED_PLANES else channels


@inlined
def scratch_size(walk: int, bands: int, width: int) -> int:
    return 3 * LANES * (bands * width + 2 * LANES) if walk == PATCHED_PLANES else 0
