"""The kernels between patch means and the shift. AdaShift-B's take all channels of a sample."""

import triton
import triton.language as tl

from .norms import add_rows
from .rows import (
    BANDS_AT,
    OF_BIAS,
    OF_GAIN,
    OF_NORM_BIAS,
    OF_NORM_WEIGHT,
    PER_BAND,
    PER_BRANCH,
    PER_SAMPLE,
    PIVOT,
    RAW,
    affine,
    factor_of,
    get,
    kernel,
    put,
)


@triton.jit
def _place(K: tl.constexpr) -> tuple:
    blocks = (K.channels + K.tile_channels - 1) // K.tile_channels
    channel = tl.program_id(0) % blocks * K.tile_channels + tl.arange(0, K.tile_channels)
    return (tl.program_id(0) // blocks).to(tl.int64), channel


@triton.jit
def _band_total(
    sums: tl.tensor,
    row: tl.tensor,
    sample: tl.tensor,
    bands: tl.tensor,
    channel: tl.tensor,
    K: tl.constexpr,
) -> tl.tensor:
    return add_rows(sums, BANDS_AT + PER_BAND * sample * bands + row, PER_BAND, bands, channel, K)


@triton.jit
def _mean(
    sums: tl.tensor,
    means: tl.tensor,
    token: tl.tensor,
    channel: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    branch: tl.constexpr,
    K: tl.constexpr,
) -> tl.tensor:
    """A patch's mean about the pivot. That of a whole map is added up and recorded here."""
    if K.is_patched:
        mean = get(means, token, channel, K)
    else:
        mean = _band_total(sums, 2 * branch, token, bands, channel, K) / pixels
        put(means, token, channel, mean, K)
    return mean


@triton.jit
def _normalised(
    coefficients: tl.tensor,
    mean: tl.tensor,
    channel: tl.tensor,
    branch: tl.constexpr,
    norm: tl.constexpr,
    K: tl.constexpr,
) -> tuple:
    """The mean of the normalised branch, and that of the branch less its centre."""
    centre, scale, offset = affine(coefficients, branch, norm, channel, K)
    if norm > RAW:
        mean += get(coefficients, PER_BRANCH * branch + PIVOT, channel, K) - centre
    return mean * scale + offset, mean


@triton.jit
def _tokens(
    coefficients: tl.tensor,
    sums: tl.tensor,
    x_means: tl.tensor,
    s_means: tl.tensor,
    sample_scale: tl.tensor,
    token: tl.tensor,
    channel: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    patches: tl.tensor,
    K: tl.constexpr,
) -> tuple:
    mean = _mean(sums, x_means, token, channel, pixels, bands, 0, K)
    x_token, _centred = _normalised(coefficients, mean, channel, 0, K.x_norm, K)
    s_token = tl.zeros(channel.shape, tl.float32)
    if s_means is not None:
        mean = _mean(sums, s_means, token, channel, pixels, bands, 1, K)
        s_token, _centred = _normalised(coefficients, mean, channel, 1, K.s_norm, K)
    return x_token * factor_of(sample_scale, token // patches), s_token


@triton.jit
def _standardise(token: tl.tensor, channel: tl.tensor, eps: tl.tensor, K: tl.constexpr) -> tuple:
    is_real = channel < K.channels
    centred = tl.where(is_real, token - tl.sum(tl.where(is_real, token, 0.0), 0) / K.channels, 0.0)
    inverse_std = 1 / tl.sqrt(tl.sum(centred * centred, 0) / K.channels + eps)
    return centred * inverse_std, inverse_std


@kernel
def pool(
    coefficients: tl.tensor,
    sums: tl.tensor,
    x_means: tl.tensor,
    s_means: tl.tensor,
    sample_scale: tl.tensor,
    x_tokens: tl.tensor,
    s_tokens: tl.tensor,
    samples: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    patches: tl.tensor,
    K: tl.constexpr,
) -> None:
    token, channel = _place(K)
    x_token, s_token = _tokens(
        coefficients,
        sums,
        x_means,
        s_means,
        sample_scale,
        token,
        channel,
        pixels,
        bands,
        patches,
        K,
    )
    if s_tokens is None:
        put(x_tokens, token, channel, x_token + s_token, K)
    else:
        put(x_tokens, token, channel, x_token, K)
        put(s_tokens, token, channel, s_token, K)


@kernel
def global_shift(
    coefficients: tl.tensor,
    sums: tl.tensor,
    x_means: tl.tensor,
    s_means: tl.tensor,
    sample_scale: tl.tensor,
    gain: tl.tensor,
    bias: tl.tensor,
    eps: tl.tensor,
    values: tl.tensor,
    samples: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    patches: tl.tensor,
    K: tl.constexpr,
) -> None:
    sample, channel = _place(K)
    x_token, s_token = _tokens(
        coefficients,
        sums,
        x_means,
        s_means,
        sample_scale,
        sample,
        channel,
        pixels,
        bands,
        patches,
        K,
    )
    standard, _inverse_std = _standardise(x_token + s_token, channel, eps, K)
    put(values, sample, channel, standard * get(gain, 0, channel, K) + get(bias, 0, channel, K), K)


@triton.jit
def _put_shares(
    sums: tl.tensor,
    sample_scale: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    samples: tl.tensor,
    bands: tl.tensor,
    x_plain: tl.tensor,
    x_centred: tl.tensor,
    s_plain: tl.tensor,
    s_centred: tl.tensor,
    K: tl.constexpr,
) -> None:
    """Add what has come through the shift to the bands' sums."""
    row = BANDS_AT + PER_BAND * samples.to(tl.int64) * bands + PER_SAMPLE * sample
    plain = _band_total(sums, 1, sample, bands, channel, K)
    if K.x_norm > RAW:
        factor = factor_of(sample_scale, sample)
        x_centred += _band_total(sums, 2, sample, bands, channel, K)
        put(sums, row + OF_NORM_WEIGHT, channel, factor * x_centred, K)
        put(sums, row + OF_NORM_BIAS, channel, factor * (plain + x_plain), K)
    if K.s_norm > RAW:
        s_centred += _band_total(sums, 3, sample, bands, channel, K)
        put(sums, row + OF_NORM_WEIGHT + 2, channel, s_centred, K)
        put(sums, row + OF_NORM_BIAS + 2, channel, plain + s_plain, K)


@kernel
def global_shift_backward(
    coefficients: tl.tensor,
    sums: tl.tensor,
    x_means: tl.tensor,
    s_means: tl.tensor,
    sample_scale: tl.tensor,
    gain: tl.tensor,
    eps: tl.tensor,
    of_x_tokens: tl.tensor,
    samples: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    patches: tl.tensor,
    K: tl.constexpr,
) -> None:
    sample, channel = _place(K)
    mean = get(x_means, sample, channel, K)
    token, x_centred = _normalised(coefficients, mean, channel, 0, K.x_norm, K)
    token, s_centred = token * factor_of(sample_scale, sample), x_centred
    if s_means is not None:
        mean = get(s_means, sample, channel, K)
        s_token, s_centred = _normalised(coefficients, mean, channel, 1, K.s_norm, K)
        token += s_token
    standard, inverse_std = _standardise(token, channel, eps, K)
    of_shift = _band_total(sums, 0, sample, bands, channel, K)
    scaled = of_shift * get(gain, 0, channel, K)
    projected = tl.sum(scaled, 0) + standard * tl.sum(scaled * standard, 0)
    of_token = (scaled - projected / K.channels) * inverse_std
    put(of_x_tokens, sample, channel, of_token, K)
    row = BANDS_AT + PER_BAND * samples.to(tl.int64) * bands + PER_SAMPLE * sample
    put(sums, row + OF_GAIN, channel, of_shift * standard, K)
    put(sums, row + OF_BIAS, channel, of_shift, K)
    _put_shares(
        sums,
        sample_scale,
        sample,
        channel,
        samples,
        bands,
        of_token,
        of_token * x_centred,
        of_token,
        of_token * s_centred,
        K,
    )


@triton.jit
def _through_tokens(
    coefficients: tl.tensor,
    means: tl.tensor,
    of_tokens: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    patches: tl.tensor,
    branch: tl.constexpr,
    norm: tl.constexpr,
    K: tl.constexpr,
) -> tuple:
    """The sums over a sample's patches of their gradient, and of it times the centred mean."""
    plain = tl.zeros((K.tile_pixels, K.tile_channels), tl.float32)
    centred, done = plain, 0
    if norm > RAW and of_tokens is not None:
        while done < patches:
            index = done + tl.arange(0, K.tile_pixels)[:, None]
            at = (sample * patches + index) * K.channels + channel[None, :]
            is_inside = (index < patches) & (channel < K.channels)[None, :]
            gradient, mean = (
                tl.load(of_tokens + at, is_inside, 0.0),
                tl.load(means + at, is_inside, 0.0),
            )
            _token, mean = _normalised(coefficients, mean, channel[None, :], branch, norm, K)
            plain += gradient
            centred += gradient * mean
            done += K.tile_pixels
    return tl.sum(plain, 0), tl.sum(centred, 0)


@kernel
def sample_gradients(
    coefficients: tl.tensor,
    sums: tl.tensor,
    x_means: tl.tensor,
    s_means: tl.tensor,
    sample_scale: tl.tensor,
    of_x_tokens: tl.tensor,
    of_s_tokens: tl.tensor,
    samples: tl.tensor,
    pixels: tl.tensor,
    bands: tl.tensor,
    patches: tl.tensor,
    K: tl.constexpr,
) -> None:
    sample, channel = _place(K)
    x_plain, x_centred = _through_tokens(
        coefficients, x_means, of_x_tokens, sample, channel, patches, 0, K.x_norm, K
    )
    if of_s_tokens is None:
        s_plain, s_centred = _through_tokens(
            coefficients, s_means, of_x_tokens, sample, channel, patches, 1, K.s_norm, K
        )
    else:
        s_plain, s_centred = _through_tokens(
            coefficients, s_means, of_s_tokens, sample, channel, patches, 1, K.s_norm, K
        )
    row = BANDS_AT + PER_BAND * samples.to(tl.int64) * bands + PER_SAMPLE * sample
    put(sums, row + OF_BIAS, channel, _band_total(sums, 0, sample, bands, channel, K), K)
    _put_shares(
        sums,
        sample_scale,
        sample,
        channel,
        samples,
        bands,
        x_plain,
        x_centred,
        s_plain,
        s_centred,
        K,
    )
