"""Finds an installed font that has the characters of a text."""

from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
from matplotlib.font_manager import findSystemFonts
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

USUAL_FONT = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))


def font_for(text: str) -> str | None:
    """The file of the first font that has all of it."""
    wanted = set(map(ord, text.replace(" ", "")))
    return next((file for file in _font_files() if wanted <= _characters(file)), None)


@lru_cache(maxsize=32)
def sized_font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def _font_files() -> Iterator[str]:
    yield USUAL_FONT
    yield from installed_fonts()


@cache
def installed_fonts() -> list[str]:
    """Regular sans-serif ones first. Not from matplotlib's cache, which misses new fonts."""
    # The last resort has a box for every character.
    files = [file for file in findSystemFonts() if "lastresort" not in file.lower()]
    return sorted(files, key=lambda f: ("sans" not in f.lower(), "regular" not in f.lower(), f))


@cache
def _characters(file: str) -> frozenset[int]:
    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):  # One broken font must not stop the drawing.
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
