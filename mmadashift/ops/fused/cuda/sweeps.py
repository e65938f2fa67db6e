"""The sweep. A program takes a block of channels through one band of one sample."""

import triton
import triton.language as tl

from .. import jobs
from . import pointwise

_MOMENTS, _INPUT_GRADIENT = tl.constexpr(jobs.MOMENTS), tl.constexpr(jobs.INPUT_GRADIENT)
_POWER, _CURVE = tl.constexpr(jobs.POWER), tl.constexpr(jobs.CURVE)
CENTRE, SCALE, OFFSET = (
    tl.constexpr(jobs.CENTRE),
    tl.constexpr(jobs.SCALE),
    tl.constexpr(jobs.OFFSET),
)
BACK_SLOPE, BACK_OFFSET = tl.constexpr(jobs.BACK_SLOPE), tl.constexpr(jobs.BACK_OFFSET)


@triton.jit
def _coefficient(
    table: tl.tensor,
    row: tl.constexpr,
    channel: tl.tensor,
    channels: tl.tensor,
    absent: tl.constexpr,
) -> tl.tensor:
    if table is None:
        values = tl.full(channel.shape, absent, tl.float32)
    else:
        values = tl.load(table + row * channels + channel)
    return values


# Triton would compile anew for each size that is 1 or a multiple of 16.
@triton.jit(
    do_not_specialize=["samples", "pixels", "bands", "band_size", "width", "patch_width", "columns"]
)
def sweep_kernel(
    first: tl.tensor,
    second: tl.tensor,
    upstream: tl.tensor,
    output: tl.tensor,
    first_coefficients: tl.tensor,
    second_coefficients: tl.tensor,
    sample_scale: tl.tensor,
    patch_values: tl.tensor,
    table: tl.tensor,
    table_slope: tl.tensor,
    sharpness: tl.tensor,
    bounds: tl.tensor,
    ramp: tl.tensor,
    patch_sums: tl.tensor,
    row_sums: tl.tensor,
    samples: tl.tensor,
    channels: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    band_size: tl.tensor,
    width: tl.tensor,
    patch_width: tl.tensor,
    columns: tl.tensor,
    op: tl.constexpr,
    is_patched: tl.constexpr,
    is_channels_last: tl.constexpr,
    block_channels: tl.constexpr,
    block_pixels: tl.constexpr,
    block_columns: tl.constexpr,
) -> None:
    # All that derives from the program's number is 64 bits wide.
    program = tl.program_id(0).to(tl.int64)
    blocks = tl.cdiv(channels, block_channels)
    part = program // blocks
    sample, band = part // bands, part % bands
    lane = (program % blocks).to(tl.int32) * block_channels + tl.arange(0, block_channels)[:, None]
    is_real = lane < channels
    channel = tl.minimum(lane, channels - 1)

    factor = 1.0
    if sample_scale is not None:
        factor = tl.load(sample_scale + sample)
    centre = _coefficient(first_coefficients, CENTRE, channel, channels, 0)
    if op != _MOMENTS:
        scale = _coefficient(first_coefficients, SCALE, channel, channels, 1) * factor
    if op == _INPUT_GRADIENT:
        if second is not None:
            back_slope = _coefficient(first_coefficients, BACK_SLOPE, channel, channels, 0)
            back_offset = _coefficient(first_coefficients, BACK_OFFSET, channel, channels, 0)
    elif op != _MOMENTS:
        offset = _coefficient(first_coefficients, OFFSET, channel, channels, 0) * factor
        offset += _coefficient(second_coefficients, OFFSET, channel, channels, 0)
        second_centre = _coefficient(second_coefficients, CENTRE, channel, channels, 0)
        second_scale = _coefficient(second_coefficients, SCALE, channel, channels, 1)
        if op >= _POWER and op < _CURVE:
            gain = _coefficient(table, 0, channel, channels, 0)
            digamma = _coefficient(table_slope, 0, channel, channels, 0)
    steepness = 1.0
    if sharpness is not None:
        steepness = tl.load(sharpness)
    if bounds is not None:
        leak, ceiling = tl.load(bounds), tl.load(bounds + 1)
    if ramp is not None:
        is_ramp = tl.load(ramp) > 0.5

    start = band * band_size
    length = tl.minimum(pixels - start, band_size).to(tl.int32)
    band_height = length // width
    if is_channels_last:
        origin = (sample * pixels + start) * channels + lane
    else:
        origin = (sample * channels + lane) * pixels + start
    whole_value = tl.zeros((block_channels, 1), tl.float32)
    if patch_values is not None and not is_patched:
        whole_value = tl.load(patch_values + sample * channels + channel)
        if op == _INPUT_GRADIENT:
            whole_value = whole_value / pixels

    plain_sum = tl.zeros((block_channels, block_pixels), tl.float32)
    first_sum, second_sum, whole_sum = plain_sum, plain_sum, plain_sum
    column_sums = tl.zeros((block_channels, block_columns), tl.float32)
    each_column = tl.arange(0, block_columns)[None, :]
    done = 0
    while done < length:
        pixel = done + tl.arange(0, block_pixels)
        is_live = is_real & (pixel < length)[None, :]
        if is_channels_last:
            at = origin + pixel[None, :].to(tl.int64) * channels
        else:
            at = origin + pixel[None, :]
        p = whole_value
        if is_patched:
            column = pixel % width // patch_width
            if patch_values is not None:
                token = part * columns + column[None, :]
                p = tl.load(patch_values + token * channels + lane, is_live, 0.0)
                if op == _INPUT_GRADIENT:
                    area = band_height * tl.minimum(patch_width, width - column * patch_width)
                    p = p / area[None, :]

        x = tl.load(first + at, is_live, 0.0).to(tl.float32)
        if second is not None:
            other = tl.load(second + at, is_live, 0.0).to(tl.float32)
        if op == _MOMENTS:
            term = tl.where(is_live, x - centre, 0.0)
            plain_sum += term
            first_sum += term * term
        elif op == _INPUT_GRADIENT:
            y = (x + p) * scale
            if second is not None:
                y += (other - centre) * back_slope + back_offset
        else:
            x -= centre
            u = x * scale + offset
            if second is not None:
                other -= second_centre
                u += other * second_scale
            if op >= _CURVE:
                y, by_u, by_p = pointwise.curve(u, p, channel, table, table_slope)
            elif op >= _POWER:
                y, by_u, by_p = pointwise.power(u, p, gain, digamma)
            else:
                y, by_u, by_p = pointwise.gate(u, p, steepness)
                if ramp is not None:
                    straight, straight_by_u, straight_by_p = pointwise.ramp(u, p, steepness)
                    y = tl.where(is_ramp, straight, y)
                    by_u = tl.where(is_ramp, straight_by_u, by_u)
                    by_p = tl.where(is_ramp, straight_by_p, by_p)
                if bounds is not None:
                    y, by_u, by_p = pointwise.bound(u, y, by_u, by_p, leak, ceiling)
            if upstream is not None:
                dy = tl.load(upstream + at, is_live, 0.0).to(tl.float32)
                y, term = tl.where(is_live, dy * by_u, 0.0), tl.where(is_live, dy * by_p, 0.0)
                plain_sum += y
                first_sum += y * x
                if second is not None:
                    second_sum += y * other
        if output is not None:
            tl.store(output + at, y.to(output.dtype.element_ty), is_live)
        if patch_sums is not None:
            if is_patched:
                # A product with one-hot rows sorts the pixels into their patches.
                one_hot = (column[:, None] == each_column).to(tl.float32)
                column_sums += tl.dot(term, one_hot, input_precision="ieee")
            else:
                whole_sum += term
        done += block_pixels

    if patch_sums is not None:
        if is_patched:
            if op == _MOMENTS:
                spans = tl.minimum(patch_width, width - each_column * patch_width)
                column_sums = column_sums / (band_height * tl.maximum(spans, 1))
            places = patch_sums + (part * columns + each_column) * channels + lane
            tl.store(places, column_sums, is_real & (each_column < columns))
        else:
            patch_sum = tl.sum(whole_sum, 1)[:, None]
            if op == _MOMENTS:
                patch_sum = patch_sum / pixels
            tl.store(patch_sums + part * channels + lane, patch_sum, is_real)
        row, rows = row_sums + part * channels + lane, samples.to(tl.int64) * bands * channels
        plain = tl.sum(plain_sum, 1)[:, None]
        tl.store(row, plain * factor, is_real)
        tl.store(row + rows, tl.sum(first_sum, 1)[:, None] * factor, is_real)
        if second is not None:
            tl.store(row + 2 * rows, plain, is_real)
            tl.store(row + 3 * rows, tl.sum(second_sum, 1)[:, None], is_real)
