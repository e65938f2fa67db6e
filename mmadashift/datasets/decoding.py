"""Decodes an image as a viewer shows it, so that the model sees what the user sees."""

import io
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import mmcv
import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmengine.fileio import get
from PIL import Image, ImageOps

from ..errors import InputError

# The values of a 16-bit image that become black and white. None stands for all of them.
PixelRange = Sequence[int] | None
_JPEG = b"\xff\xd8"
_FIRST_LOOK, _SECOND_LOOK = 16, 200
# A few dead or hot pixels must not set the range.
_SHARE_CLIPPED = 0.0005
_WIDEST_STRETCHED = 2**14
_MOST_FLAT, _LEAST_VARIED = 2, 8


class LoadImageAsViewed(LoadImageFromFile):
    """mmcv's loader, with transparent pixels on white and a range for 16-bit images."""

    def __init__(self, pixel_range: PixelRange = None, **options: Any) -> None:
        super().__init__(**options)
        self.pixel_range = pixel_range

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        image = decode(get(results["img_path"], self.backend_args), self.pixel_range)
        if image is None:
            raise InputError(f"{results['img_path']} is damaged or not an image.")
        image = image.astype(np.float32) if self.to_float32 else image
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        return results


def is_usual_loader(step: dict[str, Any]) -> bool:
    """Whether a pipeline's step is mmcv's loader, with options that ours has too."""
    usual = dict(
        color_type="color", imdecode_backend="cv2", ignore_empty=False, file_client_args=None
    )
    is_mmcvs = str(step.get("type")).rpartition(".")[2] == "LoadImageFromFile"
    return is_mmcvs and all(step.get(name, value) == value for name, value in usual.items())


def range_in(dataset: Any) -> PixelRange:
    """That of a built data set's pipeline."""
    steps = getattr(getattr(dataset, "pipeline", None), "transforms", ())
    return next((each.pixel_range for each in steps if isinstance(each, LoadImageAsViewed)), None)


def decode(content: bytes, pixel_range: PixelRange = None) -> np.ndarray | None:
    """As 8-bit BGR. None if it is no image."""
    if not content:
        return None
    rgba = None if content.startswith(_JPEG) else _with_alpha(content)
    if rgba is not None and pixel_range is None:
        return on_white(cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGR), rgba[..., 3])
    image = _stored_colours(content) if pixel_range else mmcv.imfrombytes(content)
    if image is None:
        return None
    image = to_bytes(image, pixel_range)
    return image if rgba is None else on_white(image, rgba[..., 3])


def to_bytes(pixels: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    if pixels.dtype.itemsize != 2:
        return pixels
    return _levels(*pixel_range)[pixels] if pixel_range else (pixels >> 8).astype(np.uint8)


def on_white(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    # Some programs leave the fourth channel at 0, and mean nothing by it.
    if alpha.min() == 255 or not alpha.any():
        return colours
    return 255 - cv2.multiply(
        255 - colours, cv2.merge([np.ascontiguousarray(alpha)] * 3), scale=1 / 255
    )


def has_deep_images(paths: Sequence[str]) -> bool:
    """By a small sample."""
    return any(_deep_values(each).size for each in _spread(paths, _FIRST_LOOK))


def range_of(paths: Sequence[str]) -> tuple[int, int] | None:
    """The range that these images' 16-bit values fill. None if they need none."""
    if not has_deep_images(paths):
        return None
    counts = sum(
        np.bincount(_deep_values(p), minlength=2**16) for p in _spread(paths, _SECOND_LOOK)
    )
    shares = np.cumsum(counts) / np.sum(counts)
    low, high = np.searchsorted(shares, [_SHARE_CLIPPED, 1 - _SHARE_CLIPPED]).tolist()
    if low == high:  # Nearly all is background.
        low, high = np.flatnonzero(counts)[[0, -1]].tolist()
    # Those that fill much of the range are pictures as they are.
    return (low, max(high, low + 1)) if high - low < _WIDEST_STRETCHED else None


def refuse_flat(paths: Sequence[str], pixel_range: PixelRange) -> None:
    """Raise if most of a sample of images have content that their decoding loses."""
    sample, flat = _spread(paths, _FIRST_LOOK), []
    for path in sample:
        content = Path(path).read_bytes()
        if not content.startswith(_JPEG) and is_lost(content, decode(content, pixel_range)):
            flat.append(path)
    if 2 * len(flat) > len(sample):
        raise flat_error(f"{flat[0]} and most other images", pixel_range)


def is_lost(stored: bytes | np.ndarray, seen: np.ndarray | None) -> bool:
    """Whether an image has content, and none as it is seen."""
    if seen is None or _span(seen[::8, ::8]) > _MOST_FLAT or _span(seen) > _MOST_FLAT:
        return False
    if isinstance(stored, bytes):
        return (
            _span(cv2.imdecode(np.frombuffer(stored, np.uint8), cv2.IMREAD_UNCHANGED))
            >= _LEAST_VARIED
        )
    return _span(stored) >= _LEAST_VARIED


def flat_error(images: str, pixel_range: PixelRange) -> InputError:
    values = "a small part of the range of 16 bits"
    if pixel_range:
        values = "outside the model's range of 16-bit values, {:,} to {:,}".format(*pixel_range)
    return InputError(
        f"{images} would reach the model as one flat colour. The content is white on a transparent "
        f"ground, or {values}. Save 8-bit images of what you want the model to see."
    )


def is_transparent(image: Image.Image) -> bool:
    is_keyed = "transparency" in image.info and image.mode in ("L", "P", "RGB")
    return is_keyed or image.mode in ("LA", "PA", "RGBA")


def _with_alpha(content: bytes) -> np.ndarray | None:
    """As RGBA. None if the image has no transparency."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            if not is_transparent(image):
                return None
            # Pillow would also follow a tag in XMP, which OpenCV does not.
            has_tags = "exif" in image.info or image.format == "TIFF"
            upright = ImageOps.exif_transpose(image) if has_tags else None
            return np.asarray((upright or image).convert("RGBA"))
    except OSError:  # OpenCV decides whether it is an image.
        return None


def _stored_colours(content: bytes) -> np.ndarray | None:
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)


def _deep_values(path: str) -> np.ndarray:
    content = Path(path).read_bytes()
    image = _stored_colours(content) if content and not content.startswith(_JPEG) else None
    is_deep = image is not None and image.dtype == np.uint16
    return image.ravel() if is_deep else np.zeros(0, np.uint16)  # type: ignore[union-attr]


@lru_cache(maxsize=4)
def _levels(low: int, high: int) -> np.ndarray:
    return np.interp(np.arange(2**16), [low, high], [0, 255]).round().astype(np.uint8)


def _span(pixels: Any) -> int:
    return int(np.ptp(np.atleast_3d(pixels), axis=(0, 1)).max())


def _spread(paths: Sequence[str], count: int) -> Sequence[str]:
    return paths[:: max(len(paths) // count, 1)][:count]
