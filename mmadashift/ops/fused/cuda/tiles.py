"""How the kernels go through a map. A program takes a block of channels through one band.

A tile has a row for each pixel and a column for each channel.
"""

import triton
import triton.language as tl


@triton.jit
def place(pixels: tl.tensor, band_size: tl.tensor, K: tl.constexpr) -> tuple:
    """The band's number among all samples', its sample, its first pixel, and the channels."""
    blocks = (K.channels + K.tile_channels - 1) // K.tile_channels
    part, bands = tl.program_id(0) // blocks, tl.cdiv(pixels, band_size)
    channel = tl.program_id(0) % blocks * K.tile_channels + tl.arange(0, K.tile_channels)
    return part.to(tl.int64), (part // bands).to(tl.int64), part % bands * band_size, channel


@triton.jit
def columns_of(width: tl.tensor, patch_width: tl.tensor, K: tl.constexpr) -> tl.tensor:
    columns = 1
    if K.is_patched:
        columns = tl.cdiv(width, patch_width)
    return columns


@triton.jit
def patch(
    start: tl.tensor,
    column: tl.tensor,
    pixels: tl.tensor,
    band_size: tl.tensor,
    width: tl.tensor,
    patch_width: tl.tensor,
    K: tl.constexpr,
) -> tuple:
    """The first pixel, the width and the area of the band's part of a patch."""
    area, span = tl.minimum(pixels - start, band_size), width
    if K.is_patched:
        span = tl.minimum(patch_width, width - column * patch_width)
        area = area // width * span
        start += column * patch_width
    return start, span, area


@triton.jit
def tile(
    sample: tl.tensor,
    channel: tl.tensor,
    first: tl.tensor,
    span: tl.tensor,
    area: tl.tensor,
    step: tl.tensor,
    pixels: tl.tensor,
    width: tl.tensor,
    K: tl.constexpr,
) -> tuple:
    """The offsets of a patch's tile in a map, and which of them are in the patch."""
    index = step * K.tile_pixels + tl.arange(0, K.tile_pixels)[:, None]
    # The compiler loads vectors only where it can see that they are aligned.
    pixels = pixels // K.alignment * K.alignment
    if K.is_patched:
        pixel, is_inside = first + index // span * width + index % span, index < area
    else:
        pixel = first // K.tile_pixels * K.tile_pixels + index
        is_inside = pixel < pixels
    if K.is_channels_last:
        at = (sample * pixels + pixel) * K.channels + channel[None, :]
    else:
        at = (sample * K.channels + channel[None, :]) * pixels + pixel
    return at, is_inside & (channel < K.channels)[None, :]


@triton.jit
def read(source: tl.tensor, at: tl.tensor, is_inside: tl.tensor) -> tl.tensor:
    return tl.load(source + at, is_inside, 0.0).to(tl.float32)


@triton.jit
def write(target: tl.tensor, at: tl.tensor, is_inside: tl.tensor, x: tl.tensor) -> None:
    tl.store(target + at, x.to(target.dtype.element_ty), is_inside)


@triton.jit
def zeros(K: tl.constexpr) -> tl.tensor:
    return tl.zeros((K.tile_pixels, K.tile_channels), tl.float32)
