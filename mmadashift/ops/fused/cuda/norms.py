"""BatchNorm's two small kernels. A program takes a few channels through all rows."""

import triton
import triton.language as tl

from .rows import (
    BANDS_AT,
    COUNT,
    FROZEN,
    INVERSE_STD,
    LEARNING,
    OF_BIAS,
    OF_GAIN,
    OF_NORM_BIAS,
    OF_NORM_WEIGHT,
    PER_BAND,
    PER_BRANCH,
    PER_SAMPLE,
    PIVOT,
    RAW,
    SCALE,
    get,
    kernel,
    put,
    set_affine,
)


@triton.jit
def add_rows(
    table: tl.tensor,
    first: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    channel: tl.tensor,
    K: tl.constexpr,
) -> tl.tensor:
    total, done = tl.zeros((K.tile_pixels, K.tile_channels), tl.float32), 0
    while done < count:
        index = done + tl.arange(0, K.tile_pixels)[:, None]
        at = (first + index.to(tl.int64) * stride) * K.channels + channel[None, :]
        total += tl.load(table + at, (index < count) & (channel < K.channels)[None, :], 0.0)
        done += K.tile_pixels
    return tl.sum(total, 0)


@triton.jit
def _normalise(
    coefficients: tl.tensor,
    sums: tl.tensor,
    shared: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    steps: tl.tensor,
    momentum: tl.tensor,
    eps: tl.tensor,
    samples: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    branch: tl.constexpr,
    norm: tl.constexpr,
    K: tl.constexpr,
) -> None:
    channel = tl.program_id(0) * K.tile_channels + tl.arange(0, K.tile_channels)
    if norm > RAW:
        old_mean, old_variance = get(mean, 0, channel, K), get(var, 0, channel, K)
    if norm == FROZEN:
        set_affine(coefficients, branch, channel, old_mean, 0.0, old_variance, weight, bias, eps, K)
    if norm == LEARNING:
        if sums is not None:
            count = tl.zeros(channel.shape, tl.float64) + samples.to(tl.float64) * pixels.to(
                tl.float64
            )
            row, parts = BANDS_AT + 2 * branch, samples * bands
            plain = add_rows(sums, row, PER_BAND, parts, channel, K).to(tl.float64)
            squares = add_rows(sums, row + 1, PER_BAND, parts, channel, K).to(tl.float64)
            # A rank without samples has no pivot.
            pivot = get(coefficients, PER_BRANCH * branch + PIVOT, channel, K).to(tl.float64)
            pivot = tl.where(count > 0, pivot, 0.0)
            squares += pivot * (2 * plain + count * pivot)
            plain += count * pivot
        else:
            plain, squares = (
                get(shared, 2 * branch, channel, K),
                get(shared, 2 * branch + 1, channel, K),
            )
            count = get(shared, 4, channel, K)
        if sums is not None and shared is not None:
            put(shared, 2 * branch, channel, plain, K)
            put(shared, 2 * branch + 1, channel, squares, K)
            put(shared, 4, channel, count, K)
        else:
            exact = plain / count
            spread = squares / count - exact * exact
            centre, variance = (
                exact.to(tl.float32),
                tl.where(spread < 0, 0.0, spread).to(tl.float32),
            )
            rounding = (exact - centre.to(tl.float64)).to(tl.float32)
            set_affine(
                coefficients, branch, channel, centre, rounding, variance, weight, bias, eps, K
            )
            put(coefficients, PER_BRANCH * branch + COUNT, channel, count.to(tl.float32), K)
            unbiased = variance * (count / tl.maximum(count - 1, 1)).to(tl.float32)
            # Several threads hold each channel. All must have read before one writes.
            tl.debug_barrier()
            put(mean, 0, channel, (1 - momentum) * old_mean + momentum * centre, K)
            put(var, 0, channel, (1 - momentum) * old_variance + momentum * unbiased, K)
            if tl.program_id(0) == 0:
                tl.store(steps, tl.load(steps) + 1)


@kernel
def statistics(
    coefficients: tl.tensor,
    sums: tl.tensor,
    shared: tl.tensor,
    x_weight: tl.tensor,
    x_bias: tl.tensor,
    x_mean: tl.tensor,
    x_var: tl.tensor,
    x_steps: tl.tensor,
    x_momentum: tl.tensor,
    x_eps: tl.tensor,
    s_weight: tl.tensor,
    s_bias: tl.tensor,
    s_mean: tl.tensor,
    s_var: tl.tensor,
    s_steps: tl.tensor,
    s_momentum: tl.tensor,
    s_eps: tl.tensor,
    samples: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    patches: tl.tensor,
    K: tl.constexpr,
) -> None:
    _normalise(
        coefficients,
        sums,
        shared,
        x_weight,
        x_bias,
        x_mean,
        x_var,
        x_steps,
        x_momentum,
        x_eps,
        samples,
        pixels,
        bands,
        0,
        K.x_norm,
        K,
    )
    _normalise(
        coefficients,
        sums,
        shared,
        s_weight,
        s_bias,
        s_mean,
        s_var,
        s_steps,
        s_momentum,
        s_eps,
        samples,
        pixels,
        bands,
        1,
        K.s_norm,
        K,
    )


@triton.jit
def _through_norm(
    coefficients: tl.tensor,
    sums: tl.tensor,
    shared: tl.tensor,
    gradients: tl.tensor,
    first: tl.tensor,
    samples: tl.tensor,
    channel: tl.tensor,
    branch: tl.constexpr,
    norm: tl.constexpr,
    K: tl.constexpr,
) -> None:
    if norm > RAW:
        inverse_std = get(coefficients, PER_BRANCH * branch + INVERSE_STD, channel, K)
        if gradients is not None:
            of_weight = add_rows(
                sums, first + OF_NORM_WEIGHT + 2 * branch, PER_SAMPLE, samples, channel, K
            )
            of_weight *= inverse_std
            of_bias = add_rows(
                sums, first + OF_NORM_BIAS + 2 * branch, PER_SAMPLE, samples, channel, K
            )
            put(gradients, OF_NORM_WEIGHT + 2 * branch, channel, of_weight, K)
            put(gradients, OF_NORM_BIAS + 2 * branch, channel, of_bias, K)
        else:
            of_weight = get(shared, 2 * branch, channel, K).to(tl.float32)
            of_bias = get(shared, 2 * branch + 1, channel, K).to(tl.float32)
    if norm == LEARNING:
        if gradients is not None and shared is not None:
            put(shared, 2 * branch, channel, of_weight.to(tl.float64), K)
            put(shared, 2 * branch + 1, channel, of_bias.to(tl.float64), K)
        else:
            share = -get(coefficients, PER_BRANCH * branch + SCALE, channel, K)
            share /= get(coefficients, PER_BRANCH * branch + COUNT, channel, K)
            put(sums, 2 * branch, channel, share * of_weight * inverse_std, K)
            put(sums, 2 * branch + 1, channel, share * of_bias, K)


@kernel
def norm_gradients(
    coefficients: tl.tensor,
    sums: tl.tensor,
    shared: tl.tensor,
    gradients: tl.tensor,
    samples: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    patches: tl.tensor,
    K: tl.constexpr,
) -> None:
    channel = tl.program_id(0) * K.tile_channels + tl.arange(0, K.tile_channels)
    first = BANDS_AT + PER_BAND * samples.to(tl.int64) * bands
    if gradients is not None:
        if K.is_global:
            put(
                gradients,
                OF_GAIN,
                channel,
                add_rows(sums, first + OF_GAIN, PER_SAMPLE, samples, channel, K),
                K,
            )
        put(
            gradients,
            OF_BIAS,
            channel,
            add_rows(sums, first + OF_BIAS, PER_SAMPLE, samples, channel, K),
            K,
        )
    _through_norm(coefficients, sums, shared, gradients, first, samples, channel, 0, K.x_norm, K)
    _through_norm(coefficients, sums, shared, gradients, first, samples, channel, 1, K.s_norm, K)
