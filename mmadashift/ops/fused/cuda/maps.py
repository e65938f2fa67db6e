"""The four kernels that pass over maps. `plan` describes their arguments."""

import triton
import triton.language as tl

from . import pointwise
from .rows import (
    BANDS_AT,
    FROZEN,
    LEARNING,
    PER_BAND,
    PER_BRANCH,
    PIVOT,
    POWER,
    RAW,
    TABLE,
    affine,
    factor_of,
    get,
    kernel,
    put,
    set_affine,
)
from .tiles import columns_of, patch, place, read, tile, write, zeros


@triton.jit
def _pivot(
    source: tl.tensor,
    coefficients: tl.tensor,
    channel: tl.tensor,
    is_first: tl.tensor,
    pixels: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    eps: tl.tensor,
    branch: tl.constexpr,
    norm: tl.constexpr,
    K: tl.constexpr,
) -> tl.tensor:
    """A frozen norm's mean, or that of four pixels. The first band's programs record it."""
    pivot = tl.zeros(channel.shape, tl.float32)
    if norm == FROZEN:
        pivot = get(mean, 0, channel, K)
        if is_first:
            variance = get(var, 0, channel, K)
            set_affine(coefficients, branch, channel, pivot, 0.0, variance, weight, bias, eps, K)
    if norm == LEARNING:
        for eighth in tl.static_range(1, 8, 2):
            pixel = pixels.to(tl.int64) * eighth // 8
            if K.is_channels_last:
                at = pixel * K.channels + channel
            else:
                at = channel.to(tl.int64) * pixels + pixel
            pivot += tl.load(source + at, channel < K.channels, 0.0).to(tl.float32) / 4
    if norm > RAW:  # noqa: SIM102
        if is_first:
            put(coefficients, PER_BRANCH * branch + PIVOT, channel, pivot, K)
    return pivot[None, :]


@kernel
def moments(
    x: tl.tensor,
    s: tl.tensor,
    coefficients: tl.tensor,
    sums: tl.tensor,
    x_means: tl.tensor,
    s_means: tl.tensor,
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
    pixels: tl.tensor,
    band_size: tl.tensor,
    width: tl.tensor,
    patch_width: tl.tensor,
    K: tl.constexpr,
) -> None:
    part, sample, start, channel = place(pixels, band_size, K)
    x_pivot = _pivot(
        x,
        coefficients,
        channel,
        part == 0,
        pixels,
        x_weight,
        x_bias,
        x_mean,
        x_var,
        x_eps,
        0,
        K.x_norm,
        K,
    )
    if K.reads_s:
        s_pivot = _pivot(
            s,
            coefficients,
            channel,
            part == 0,
            pixels,
            s_weight,
            s_bias,
            s_mean,
            s_var,
            s_eps,
            1,
            K.s_norm,
            K,
        )
    x_total = tl.zeros(channel.shape, tl.float32)
    s_total, x_squares, s_squares = x_total, zeros(K), zeros(K)
    column, columns = 0, columns_of(width, patch_width, K)
    while column < columns:
        first, span, area = patch(start, column, pixels, band_size, width, patch_width, K)
        x_sum, s_sum, step = zeros(K), zeros(K), 0
        while step * K.tile_pixels < area:
            at, is_inside = tile(sample, channel, first, span, area, step, pixels, width, K)
            term = tl.where(is_inside, read(x, at, is_inside) - x_pivot, 0.0)
            x_sum += term
            if K.x_norm == LEARNING:
                x_squares += term * term
            if K.reads_s:
                term = tl.where(is_inside, read(s, at, is_inside) - s_pivot, 0.0)
                s_sum += term
                if K.s_norm == LEARNING:
                    s_squares += term * term
            step += 1
        x_patch, s_patch = tl.sum(x_sum, 0), tl.sum(s_sum, 0)
        x_total, s_total = x_total + x_patch, s_total + s_patch
        if K.is_patched:
            put(x_means, part * columns + column, channel, x_patch / area, K)
            if K.reads_s:
                put(s_means, part * columns + column, channel, s_patch / area, K)
        column += 1
    row = BANDS_AT + PER_BAND * part
    put(sums, row, channel, x_total, K)
    if K.x_norm == LEARNING:
        put(sums, row + 1, channel, tl.sum(x_squares, 0), K)
    if K.reads_s:
        put(sums, row + 2, channel, s_total, K)
    if K.s_norm == LEARNING:
        put(sums, row + 3, channel, tl.sum(s_squares, 0), K)


@triton.jit
def _sum_terms(
    coefficients: tl.tensor,
    sample_scale: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    K: tl.constexpr,
) -> tuple:
    """u is (x - x_centre) x_scale + (s - s_centre) s_scale + offset."""
    x_centre, x_scale, x_offset = affine(coefficients, 0, K.x_norm, channel[None, :], K)
    s_centre, s_scale, s_offset = affine(coefficients, 1, K.s_norm, channel[None, :], K)
    factor = factor_of(sample_scale, sample)
    return x_centre, x_scale * factor, s_centre, s_scale, x_offset * factor + s_offset


@triton.jit
def _branches(
    x: tl.tensor,
    s: tl.tensor,
    at: tl.tensor,
    is_inside: tl.tensor,
    x_centre: tl.tensor,
    x_scale: tl.tensor,
    s_centre: tl.tensor,
    s_scale: tl.tensor,
    offset: tl.tensor,
    K: tl.constexpr,
) -> tuple:
    """u, and each branch less its centre."""
    main = read(x, at, is_inside) - x_centre
    u, other = main * x_scale + offset, main
    if s is not None:
        other = read(s, at, is_inside) - s_centre
        u += other * s_scale
    return u, main, other


@triton.jit
def _of_patch(
    table: tl.tensor, sample: tl.tensor, token: tl.tensor, channel: tl.tensor, K: tl.constexpr
) -> tl.tensor:
    """The patch's row of an (N, M, C) table."""
    row = sample
    if K.is_patched:
        row = token
    values = tl.zeros((1, K.tile_channels), tl.float32)
    if table is not None:
        values = get(table, row * K.has_tokens, channel[None, :], K)
    return values


@triton.jit
def _curve(
    u: tl.tensor,
    p: tl.tensor,
    channel: tl.tensor,
    sharpness: tl.tensor,
    bounds: tl.tensor,
    ramp: tl.tensor,
    table: tl.tensor,
    table_slope: tl.tensor,
    K: tl.constexpr,
) -> tuple:
    """f(u, p), ∂f/∂u and ∂f/∂p."""
    real = tl.minimum(channel, K.channels - 1)[None, :]
    if K.curve == TABLE:
        y, by_u, by_p = pointwise.curve(u, p, real, table, table_slope)
    elif K.curve == POWER:
        digamma = p
        if table_slope is not None:
            digamma = tl.load(table_slope + real)
        y, by_u, by_p = pointwise.power(u, p, tl.load(table + real), digamma)
    else:
        steepness = tl.load(sharpness)
        y, by_u, by_p = pointwise.gate(u, p, steepness)
        if ramp is not None:
            is_ramp = tl.load(ramp) > 0.5
            straight, straight_by_u, straight_by_p = pointwise.ramp(u, p, steepness)
            y = tl.where(is_ramp, straight, y)
            by_u = tl.where(is_ramp, straight_by_u, by_u)
            by_p = tl.where(is_ramp, straight_by_p, by_p)
        if bounds is not None:
            y, by_u, by_p = pointwise.bound(u, y, by_u, by_p, tl.load(bounds), tl.load(bounds + 1))
    return y, by_u, by_p


@kernel
def activate(
    x: tl.tensor,
    s: tl.tensor,
    coefficients: tl.tensor,
    sample_scale: tl.tensor,
    values: tl.tensor,
    sharpness: tl.tensor,
    bounds: tl.tensor,
    ramp: tl.tensor,
    table: tl.tensor,
    y: tl.tensor,
    pixels: tl.tensor,
    band_size: tl.tensor,
    width: tl.tensor,
    patch_width: tl.tensor,
    K: tl.constexpr,
) -> None:
    part, sample, start, channel = place(pixels, band_size, K)
    x_centre, x_scale, s_centre, s_scale, offset = _sum_terms(
        coefficients, sample_scale, sample, channel, K
    )
    column, columns = 0, columns_of(width, patch_width, K)
    while column < columns:
        first, span, area = patch(start, column, pixels, band_size, width, patch_width, K)
        p, step = _of_patch(values, sample, part * columns + column, channel, K), 0
        while step * K.tile_pixels < area:
            at, is_inside = tile(sample, channel, first, span, area, step, pixels, width, K)
            u, _main, _other = _branches(
                x, s, at, is_inside, x_centre, x_scale, s_centre, s_scale, offset, K
            )
            result, _by_u, _by_p = _curve(u, p, channel, sharpness, bounds, ramp, table, None, K)
            write(y, at, is_inside, result)
            step += 1
        column += 1


@kernel
def gradient_sums(
    x: tl.tensor,
    s: tl.tensor,
    coefficients: tl.tensor,
    sample_scale: tl.tensor,
    values: tl.tensor,
    sharpness: tl.tensor,
    bounds: tl.tensor,
    ramp: tl.tensor,
    table: tl.tensor,
    table_slope: tl.tensor,
    upstream: tl.tensor,
    sums: tl.tensor,
    of_values: tl.tensor,
    of_x: tl.tensor,
    pixels: tl.tensor,
    band_size: tl.tensor,
    width: tl.tensor,
    patch_width: tl.tensor,
    K: tl.constexpr,
) -> None:
    """It leaves `of_x` alone: to compute e again costs a card less than to store it."""
    part, sample, start, channel = place(pixels, band_size, K)
    x_centre, x_scale, s_centre, s_scale, offset = _sum_terms(
        coefficients, sample_scale, sample, channel, K
    )
    of_p = tl.zeros(channel.shape, tl.float32)
    plain, with_x, with_s = zeros(K), zeros(K), zeros(K)
    column, columns = 0, columns_of(width, patch_width, K)
    while column < columns:
        first, span, area = patch(start, column, pixels, band_size, width, patch_width, K)
        p, step, of_patch = (
            _of_patch(values, sample, part * columns + column, channel, K),
            0,
            zeros(K),
        )
        while step * K.tile_pixels < area:
            at, is_inside = tile(sample, channel, first, span, area, step, pixels, width, K)
            u, main, other = _branches(
                x, s, at, is_inside, x_centre, x_scale, s_centre, s_scale, offset, K
            )
            _y, by_u, by_p = _curve(u, p, channel, sharpness, bounds, ramp, table, table_slope, K)
            of_y = read(upstream, at, is_inside)
            e = tl.where(is_inside, of_y * by_u, 0.0)
            of_patch += tl.where(is_inside, of_y * by_p, 0.0)
            plain += e
            if K.x_norm > RAW:
                with_x += e * main
            if K.s_norm > RAW:
                with_s += e * other
            step += 1
        total = tl.sum(of_patch, 0)
        of_p += total
        if K.is_patched:
            put(of_values, part * columns + column, channel, total, K)
        column += 1
    row = BANDS_AT + PER_BAND * part
    put(sums, row, channel, of_p, K)
    put(sums, row + 1, channel, tl.sum(plain, 0), K)
    put(sums, row + 2, channel, tl.sum(with_x, 0), K)
    put(sums, row + 3, channel, tl.sum(with_s, 0), K)


@kernel
def write_gradients(
    x: tl.tensor,
    s: tl.tensor,
    coefficients: tl.tensor,
    sample_scale: tl.tensor,
    values: tl.tensor,
    sharpness: tl.tensor,
    bounds: tl.tensor,
    ramp: tl.tensor,
    table: tl.tensor,
    upstream: tl.tensor,
    sums: tl.tensor,
    of_x_tokens: tl.tensor,
    of_s_tokens: tl.tensor,
    of_x: tl.tensor,
    of_s: tl.tensor,
    pixels: tl.tensor,
    band_size: tl.tensor,
    width: tl.tensor,
    patch_width: tl.tensor,
    K: tl.constexpr,
) -> None:
    part, sample, start, channel = place(pixels, band_size, K)
    x_centre, x_scale, s_centre, s_scale, offset = _sum_terms(
        coefficients, sample_scale, sample, channel, K
    )
    if K.x_norm == LEARNING:
        x_slope, x_offset = get(sums, 0, channel[None, :], K), get(sums, 1, channel[None, :], K)
    if K.s_norm == LEARNING:
        s_slope, s_offset = get(sums, 2, channel[None, :], K), get(sums, 3, channel[None, :], K)
    column, columns = 0, columns_of(width, patch_width, K)
    while column < columns:
        first, span, area = patch(start, column, pixels, band_size, width, patch_width, K)
        token, step, pooled_area = part * columns + column, 0, pixels
        if K.is_patched:
            pooled_area = area
        p = _of_patch(values, sample, token, channel, K)
        x_through_shift = _of_patch(of_x_tokens, sample, token, channel, K) / pooled_area
        s_through_shift = x_through_shift
        if of_s_tokens is not None:
            s_through_shift = _of_patch(of_s_tokens, sample, token, channel, K) / pooled_area
        while step * K.tile_pixels < area:
            at, is_inside = tile(sample, channel, first, span, area, step, pixels, width, K)
            u, main, other = _branches(
                x, s, at, is_inside, x_centre, x_scale, s_centre, s_scale, offset, K
            )
            _y, by_u, _by_p = _curve(u, p, channel, sharpness, bounds, ramp, table, None, K)
            e = read(upstream, at, is_inside) * by_u
            gradient = (e + x_through_shift) * x_scale
            if K.x_norm == LEARNING:
                gradient += main * x_slope + x_offset
            write(of_x, at, is_inside, gradient)
            if s is not None:
                gradient = (e + s_through_shift) * s_scale
                if K.s_norm == LEARNING:
                    gradient += other * s_slope + s_offset
                write(of_s, at, is_inside, gradient)
            step += 1
        column += 1
