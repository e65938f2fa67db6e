"""The small steps. A program takes a block of channels through all rows."""

import triton
import triton.language as tl

from .. import jobs
from .sweeps import BACK_OFFSET, BACK_SLOPE, CENTRE, OFFSET, SCALE

BLOCK_CHANNELS = tl.constexpr(16)
_BLOCK_ROWS = tl.constexpr(64)
_INVERSE_STD = tl.constexpr(jobs.INVERSE_STD)
_SIZES = ["values_per_channel", "parts", "samples", "patches"]


@triton.jit
def _block(done: tl.tensor, rows: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> tuple:
    row = done + tl.arange(0, _BLOCK_ROWS)[:, None]
    at = row.to(tl.int64) * channels + channel[None, :]
    return row, at, (row < rows) & (channel < channels)[None, :]


@triton.jit
def _add_parts(sums: tl.tensor, parts: tl.tensor, channel: tl.tensor, channels: tl.tensor) -> tuple:
    first = tl.zeros((_BLOCK_ROWS, BLOCK_CHANNELS), tl.float32)
    second = first
    done = 0
    while done < parts:
        _, at, is_live = _block(done, parts, channel, channels)
        first += tl.load(sums + at, is_live, 0.0)
        second += tl.load(sums + parts.to(tl.int64) * channels + at, is_live, 0.0)
        done += _BLOCK_ROWS
    return first, second


@triton.jit(do_not_specialize=_SIZES)
def fold_kernel(
    coefficients: tl.tensor,
    pivot: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    running_mean: tl.tensor,
    running_var: tl.tensor,
    row_sums: tl.tensor,
    sample_scale: tl.tensor,
    means: tl.tensor,
    other_tokens: tl.tensor,
    tokens: tl.tensor,
    values_per_channel: tl.tensor,
    momentum: tl.tensor,
    eps: tl.tensor,
    channels: tl.tensor,
    parts: tl.tensor,
    samples: tl.tensor,
    patches: tl.tensor,
) -> None:
    channel = tl.program_id(0) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    is_real = channel < channels
    old_centre = tl.load(pivot + channel, is_real, 0.0)
    centre, variance = old_centre, tl.load(running_var + channel, is_real, 1.0)
    if row_sums is not None:
        old_mean, old_variance = tl.load(running_mean + channel, is_real, 0.0), variance
        count = values_per_channel.to(tl.float32)
        plain, squares = _add_parts(row_sums, parts, channel, channels)
        drift = tl.sum(plain, 0) / count
        variance = tl.sum(squares, 0) / count - drift * drift
        centre, variance = old_centre + drift, tl.where(variance < 0, 0.0, variance)
        unbiased = variance * (count / (count - 1))
        # Several threads hold each channel. All must have read before one writes.
        tl.debug_barrier()
        tl.store(running_mean + channel, (1 - momentum) * old_mean + momentum * centre, is_real)
        tl.store(
            running_var + channel, (1 - momentum) * old_variance + momentum * unbiased, is_real
        )
    inverse_std = 1 / tl.sqrt(variance + eps)
    scale = tl.load(weight + channel, is_real, 0.0) * inverse_std
    offset = tl.load(bias + channel, is_real, 0.0)
    if row_sums is not None:
        # What a large mean loses as one fp32 number.
        offset -= (drift - (centre - old_centre)) * scale
    tl.store(coefficients + CENTRE * channels + channel, centre, is_real)
    tl.store(coefficients + SCALE * channels + channel, scale, is_real)
    tl.store(coefficients + OFFSET * channels + channel, offset, is_real)
    tl.store(coefficients + _INVERSE_STD * channels + channel, inverse_std, is_real)

    if means is not None:
        done = 0
        while done < samples * patches:
            row, at, is_live = _block(done, samples * patches, channel, channels)
            mean = tl.load(means + at, is_live, 0.0) - (centre - old_centre)[None, :]
            value = mean * scale[None, :] + offset[None, :]
            if sample_scale is not None:
                value *= tl.load(sample_scale + row // patches, row < samples * patches, 0.0)
            if other_tokens is not None:
                value += tl.load(other_tokens + at, is_live, 0.0)
            tl.store(means + at, mean, is_live)
            tl.store(tokens + at, value, is_live)
            done += _BLOCK_ROWS


@triton.jit(do_not_specialize=_SIZES)
def unfold_kernel(
    coefficients: tl.tensor,
    row_sums: tl.tensor,
    sample_scale: tl.tensor,
    means: tl.tensor,
    token_gradient: tl.tensor,
    weight_gradient: tl.tensor,
    bias_gradient: tl.tensor,
    values_per_channel: tl.tensor,
    channels: tl.tensor,
    parts: tl.tensor,
    samples: tl.tensor,
    patches: tl.tensor,
) -> None:
    channel = tl.program_id(0) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    is_real = channel < channels
    plain, centred = _add_parts(row_sums, parts, channel, channels)
    if means is not None:
        done = 0
        while done < samples * patches:
            row, at, is_live = _block(done, samples * patches, channel, channels)
            gradient = tl.load(token_gradient + at, is_live, 0.0)
            if sample_scale is not None:
                gradient *= tl.load(sample_scale + row // patches, row < samples * patches, 0.0)
            plain += gradient
            centred += gradient * tl.load(means + at, is_live, 0.0)
            done += _BLOCK_ROWS
    inverse_std = tl.load(coefficients + _INVERSE_STD * channels + channel, is_real, 0.0)
    by_weight, by_bias = tl.sum(centred, 0) * inverse_std, tl.sum(plain, 0)
    tl.store(weight_gradient + channel, by_weight, is_real)
    tl.store(bias_gradient + channel, by_bias, is_real)
    scale = tl.load(coefficients + SCALE * channels + channel, is_real, 0.0)
    share = -scale / values_per_channel.to(tl.float32)
    tl.store(
        coefficients + BACK_SLOPE * channels + channel, share * by_weight * inverse_std, is_real
    )
    tl.store(coefficients + BACK_OFFSET * channels + channel, share * by_bias, is_real)
