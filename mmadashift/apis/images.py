"""Turns what a user gives as an image into RGB pixels, the way the pipelines load a file."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import mmcv
import numpy as np
from mmengine.fileio import get
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ..datasets.image_files import MAX_PIXELS, check_file
from ..errors import InputError

ImageLike: TypeAlias = str | os.PathLike[str] | NDArray[Any] | Image.Image
IMAGE_TYPES = (str, os.PathLike, np.ndarray, Image.Image)


def read_rgb(path: str | Path) -> NDArray[np.uint8]:
    content = get(path)
    image = mmcv.imfrombytes(content, channel_order="rgb") if content else None
    if image is None:
        raise InputError(f"{path} is damaged or not an image.")
    return image


def pixels_of(image: ImageLike) -> tuple[NDArray[np.uint8], Path | None]:
    """With the image's file, if it is one."""
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser()
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give a list of its images.")
        check_file(path)
        return read_rgb(path), path
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image) or image
        # Pillow would clip deeper pixels to 255.
        is_deep = upright.mode.startswith(("I", "F"))
        image = np.asarray(upright if is_deep else upright.convert("RGB"))
        if upright.mode == "I" and image.min() >= 0 and image.max() < 2**16:
            image = image.astype(np.uint16)
    if not isinstance(image, np.ndarray):
        raise InputError(
            f"An image is a path, a NumPy array or a PIL image, and not a {type(image).__name__}."
        )
    return _from_array(image), None


def _from_array(array: NDArray[Any]) -> NDArray[np.uint8]:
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
    array = (array >> 8).astype(np.uint8) if array.dtype.itemsize == 2 else array
    # A copy, since a camera's driver may use the same buffer for its next frame.
    return array.repeat(3, axis=2) if array.shape[2] == 1 else array[..., :3].copy()
