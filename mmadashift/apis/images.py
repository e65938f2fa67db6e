"""Turns what a user gives as an image into RGB pixels, the way the pipelines load a file."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import mmcv
import numpy as np
from mmengine.fileio import get
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ..datasets.decoding import (
    PixelRange,
    decode,
    flat_error,
    is_lost,
    is_transparent,
    on_white,
    to_bytes,
)
from ..datasets.image_files import MAX_PIXELS, check_file
from ..errors import InputError

ImageLike: TypeAlias = str | os.PathLike[str] | NDArray[Any] | Image.Image
IMAGE_TYPES = (str, os.PathLike, np.ndarray, Image.Image)


def read_rgb(path: str | Path, pixel_range: PixelRange = None) -> NDArray[np.uint8]:
    if (image := decode(get(path), pixel_range)) is None:
        raise InputError(f"{path} is damaged or not an image.")
    return mmcv.bgr2rgb(image)


def pixels_of(
    image: ImageLike, pixel_range: PixelRange = None
) -> tuple[NDArray[np.uint8], Path | None]:
    """With the image's file, if it is one."""
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser()
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give a list of its images.")
        check_file(path)
        if is_lost(path.read_bytes(), rgb := read_rgb(path, pixel_range)):
            raise flat_error(str(path), pixel_range)
        return rgb, path
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image) or image
        # Pillow would clip deeper pixels to 255.
        is_deep = upright.mode.startswith(("I", "F"))
        mode = "RGBA" if is_transparent(upright) else "RGB"
        image = np.asarray(upright if is_deep else upright.convert(mode))
        if upright.mode == "I" and image.min() >= 0 and image.max() < 2**16:
            image = image.astype(np.uint16)
    if not isinstance(image, np.ndarray):
        raise InputError(
            f"An image is a path, a NumPy array or a PIL image, and not a {type(image).__name__}."
        )
    if is_lost(image, rgb := _from_array(image, pixel_range)):
        raise flat_error("The image", pixel_range)
    return rgb, None


def _from_array(array: NDArray[Any], pixel_range: PixelRange) -> NDArray[np.uint8]:
    if array.dtype.kind != "u" or array.dtype.itemsize > 2:
        raise InputError(
            f"The image has {array.dtype} pixels, whose range is unknown. Give uint8, 0 to 255."
        )
    shape = array.shape
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise InputError(
            f"An image has the shape (height, width, 3), in RGB order, and this one has {shape}. "
            "Give several as a list."
        )
    if shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(f"The image has more than {MAX_PIXELS // 10**6} megapixels.")
    colours = to_bytes(array[..., :3], pixel_range)
    # A copy, since a camera's driver may use the same buffer for its next frame.
    colours = colours.repeat(3, axis=2) if array.shape[2] == 1 else colours.copy()
    return on_white(colours, to_bytes(array[..., 3], None)) if array.shape[2] == 4 else colours
