"""What can be known of an image file, mostly without decoding it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from ..errors import InputError

IMAGE_SUFFIXES = (
    ".bmp",
    ".jfif",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
# Above a phone's 108 megapixels.
MAX_PIXELS = 128_000_000
_LAST_BYTES = dict(JPEG=b"\xff\xd9", PNG=b"IEND\xaeB`\x82")
# The EXIF orientations that swap width and height.
_SIDEWAYS = (5, 6, 7, 8)

warnings.filterwarnings("ignore", "Corrupt EXIF|Truncated File Read", module="PIL")
# We have a limit of our own.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def opened(path: str | Path) -> Iterator[Image.Image]:
    """Open an image lazily. Whatever goes wrong with it is an error that names it."""
    too_large = f"{path} has more than {MAX_PIXELS // 10**6} megapixels. Shrink it or cut it up."
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} is damaged or not an image ({error}).") from error


def check_file(path: str | Path, *, decode: bool = False) -> tuple[tuple[int, int], bool]:
    """Raise for a file that the pipelines would misread.

    Returns its stored width and height, and whether no rotation can swap them.
    """
    with opened(path) as image:
        if image.mode in ("F", "I") and image.format == "TIFF":
            raise InputError(
                f"{path} has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits."
            )
        stored, is_plain = image.size, _is_surely_upright(image)
        # OpenCV would fill the rest of a cut file with grey.
        if decode or not _ends_properly(path, image.format):
            image.load()
    return stored, is_plain


def displayed_size(path: str | Path, *, decode: bool = False) -> tuple[tuple[int, int], bool]:
    """Width and height as the pipelines load them, and whether EXIF has swapped the two."""
    stored, is_plain = check_file(path, decode=decode)
    if is_plain:
        return stored, False
    # Libraries differ over odd tags, so the one that loads the image decides.
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
    if pixels is None:
        raise InputError(f"{path} is damaged or not an image.")
    size = pixels.shape[1], pixels.shape[0]
    return size, size != stored


def _is_surely_upright(image: Image.Image) -> bool:
    if image.format == "TIFF":
        return image.tag_v2.get(ExifTags.Base.Orientation) not in _SIDEWAYS  # type: ignore[attr-defined]
    if "exif" not in image.info:
        return True
    # Not `getexif`, which also reads XMP, as OpenCV does not.
    exif = Image.Exif()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            exif.load(image.info["exif"])
            return exif.get(ExifTags.Base.Orientation) not in _SIDEWAYS
    except Exception:  # A malformed block fails in many ways.
        return False


def is_hidden(relative_path: str) -> bool:
    """Such as the ._ files of macOS, and Jupyter's checkpoint folders."""
    return relative_path.startswith(".") or f"{os.sep}." in relative_path


def _ends_properly(path: str | Path, image_format: str | None) -> bool:
    ending = _LAST_BYTES.get(image_format or "", b"")
    with Path(path).open("rb") as file:
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending
