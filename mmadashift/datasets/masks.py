"""What the values in a set of masks stand for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..errors import InputError
from .class_names import LabelMap
from .image_files import opened

# Where a class does not have the value: 8-bit, 16-bit, and Pascal VOC's outline colour.
_VOID, _VOID_16, _VOID_COLOUR = 255, 65535, 0xE0E0C0
# With no names, more values than this are blends of a few classes.
_MOST_UNNAMED_COLOURS = 64
# How far JPEG may move a patch of black or white.
_JPEG_SHIFT = 24


class ColourMask(InputError):
    """A mask with colours, where indices were expected."""


class MaskCode(NamedTuple):
    # From each value to its class, or to None for ignored pixels.
    names: dict[int, str | None]
    by_colour: bool = False
    is_named: bool = True

    @property
    def classes(self) -> list[str]:
        return [name for name in self.names.values() if name is not None]

    def labels(self, classes: Sequence[str], ignore_index: int) -> dict[int, int]:
        places = {name: label for label, name in enumerate(classes)}
        return {value: places.get(name or "", ignore_index) for value, name in self.names.items()}


def ignore_index_for(class_count: int) -> int:
    return _VOID if class_count <= _VOID else _VOID_16


def read_values(path: str | Path, by_colour: bool) -> np.ndarray:
    with opened(path) as mask:
        if mask.format == "JPEG":
            values = _black_or_white(np.asarray(mask.convert("L")))
            return 0x010101 * values.astype(np.int32) if by_colour else values
        if by_colour or len(mask.getbands()) > 1:
            red, green, blue = np.asarray(mask.convert("RGB"), np.int32).transpose(2, 0, 1)
            if by_colour:
                return red << 16 | green << 8 | blue
            if (red != green).any() or (red != blue).any():
                raise ColourMask(
                    f"{path} is an {mask.mode} image with colours. This data set needs one class "
                    "index per pixel: save it as a grey or palette PNG."
                )
            return red
        if mask.mode == "F":
            raise InputError(
                f"{path} has fractions for pixels. Save the mask as a PNG of whole numbers."
            )
        return np.asarray(mask, np.uint8 if mask.mode in ("L", "P") else np.int32)


def _black_or_white(grey: np.ndarray) -> np.ndarray:
    return cv2.threshold(grey, 127, _VOID, cv2.THRESH_BINARY)[1]


def _has_lost_classes(rgb: np.ndarray) -> bool:
    """Whether a JPEG has more than black and white, and the noise around their edges."""
    values = _black_or_white(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    distance = np.abs(rgb.astype(np.int16) - values[..., None]).max(axis=2).astype(np.uint8)
    # Noise is uneven, and a class is the same over some pixels.
    if cv2.erode(distance, np.ones((4, 4), np.uint8)).max() > _JPEG_SHIFT:
        return True
    # An edge's noise fills its block of up to 16 pixels. Elsewhere even indices would show.
    is_far = cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((33, 33), np.uint8)) == 0
    sides = (distance[is_far & (values == side)] for side in (0, _VOID))
    return any(
        each.size - np.bincount(each, minlength=1).max() > values.size / 500 for each in sides
    )


def count_values(path: str | Path, by_colour: bool) -> Counter[int]:
    with opened(path) as mask:
        if mask.format == "JPEG" and _has_lost_classes(np.asarray(mask.convert("RGB"))):
            raise InputError(
                f"{path} is a JPEG with more than black and white in it. JPEG changes the values "
                "of pixels, so its classes are lost. Export the masks again as PNG."
            )
    values, counts = np.unique(read_values(path, by_colour), return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def read_labels(path: str | Path, labels: Mapping[int, int], by_colour: bool) -> np.ndarray:
    """The mask as class indices."""
    values, known = read_values(path, by_colour), np.array(sorted(labels))
    indices = np.array([labels[value] for value in known])
    indices = indices.astype(np.uint8 if indices.max() < 256 else np.uint16)
    # Looking up the 256 values of a byte takes far less than looking up each pixel.
    is_bytes = values.dtype == np.uint8
    keys = np.arange(256) if is_bytes else values
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    is_stray, found = known[places] != keys, indices[places]
    if is_bytes:
        is_stray, found = (
            cv2.LUT(values, is_stray.astype(np.uint8)).view(bool),
            cv2.LUT(values, found),
        )
    if is_stray.any():
        raise stray_value(path, values[is_stray].max(), by_colour)
    return found


def stray_value(path: str | Path, value: int, by_colour: bool, source: str = "") -> InputError:
    held = f"colour #{value:06x}" if by_colour else f"value {value}"
    return InputError(
        f"{path} holds the {held}, which is no class{f' of {source}' * bool(source)}. Indices "
        "start "
        "at 0, and 255 marks ignored pixels. Masks must not be smoothed or saved as JPEG."
    )


def decide_code(
    found: Mapping[Any, Counter[int]], label_map: LabelMap | None, by_colour: bool
) -> MaskCode:
    """`found` has the values of each mask, by its path."""
    values = sorted(set().union(*found.values()))
    if not by_colour:
        _refuse_two_ways(found, values)
    if label_map is None:
        return MaskCode(_unnamed(found, values, by_colour), by_colour, is_named=False)
    if by_colour and not label_map.has_colours:
        raise InputError(
            f"The masks have colours, but {label_map.source} does not say which class has which. "
            "Write each of its lines as NAME,RED,GREEN,BLUE."
        )
    listed = list(label_map.names.values())
    names: dict[int, str | None] = {**label_map.names}
    if label_map.has_colours and not by_colour:
        names = dict(enumerate(listed))
    if not by_colour and len(listed) <= 2 and values[-1] not in names and _is_on_or_off(values):
        names = dict(zip((0, values[-1]), ["background", *listed][-2:], strict=True))
    for void in (_VOID_COLOUR,) if by_colour else (_VOID, _VOID_16):
        names.setdefault(void, None)
    for path, counts in found.items():
        if stray := counts.keys() - names.keys():
            raise stray_value(path, max(stray), by_colour, label_map.source)
    return MaskCode(names, by_colour)


def _is_on_or_off(values: list[int]) -> bool:
    return values in ([0, _VOID], [0, _VOID_16])


def _refuse_two_ways(found: Mapping[Any, Counter[int]], values: list[int]) -> None:
    ones, whites = ([path for path, each in found.items() if value in each] for value in (1, _VOID))
    if values == [0, 1, _VOID] and not set(ones) & set(whites):
        raise InputError(
            f"{ones[0]} has the values 0 and 1, and {whites[0]} has 0 and 255, which may be the "
            "object or ignored pixels. Save all masks in one way."
        )


def _unnamed(
    found: Mapping[Any, Counter[int]], values: list[int], by_colour: bool
) -> dict[int, str | None]:
    # 255 alone may mark ignored pixels, but its near neighbours are no classes.
    is_blurred = values[-1] == _VOID and len(values) > 2 and values[-2] >= _VOID - 16
    if is_blurred or (len(values) > _MOST_UNNAMED_COLOURS and (by_colour or values[-1] == _VOID)):
        richest = max(found, key=lambda path: len(found[path]))
        raise InputError(
            f"The masks have {len(values):,} different values, {len(found[richest])} of them in "
            f"{richest}. They seem smoothed or saved as JPEG. If each is a class, add a class list."
        )
    if by_colour:
        return {value: None if value == _VOID_COLOUR else f"#{value:06x}" for value in values}
    if _is_on_or_off(values) or values == [0, 1]:
        return dict(zip(values, ("background", "object"), strict=True))
    # Shades that are far apart, such as 0, 128 and 255, were chosen to be seen.
    is_shaded = all(higher - lower > 16 for lower, higher in pairwise(values))
    is_wide = any(_VOID < value < _VOID_16 for value in values)
    voids = () if is_shaded else (_VOID_16,) if is_wide else (_VOID, _VOID_16)
    return {value: None if value in voids else str(value) for value in values}
