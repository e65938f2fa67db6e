"""The rows of a YOLO file: a class, and a box or an outline in fractions of the image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ..text_files import as_number, read_lines
from .records import ImageRecord

# Labelling tools overshoot the image by rounding, or by a few pixels.
_LARGEST_FRACTION = 1.5


class RowFormat(NamedTuple):
    names: dict[int, str]
    # Those of the key points that follow each box.
    point_values: int = 0


def read_objects(path: Path, rows: RowFormat, size: tuple[int, int]) -> list[dict[str, Any]]:
    objects = []
    for line in read_lines(path):
        try:
            objects.append(_object(line.split(), rows, size))
        except InputError as fault:
            raise InputError(f"{path}: {line!r} {fault}") from None
    return objects


def refuse_tracked_boxes(records: Sequence[ImageRecord], root: Path) -> None:
    """A box with a confidence and the track id 1 has the length and the range of a triangle."""
    ends = {each.pop("ends_in_an_id") for record in records for each in record.objects}
    if ends == {True}:
        raise InputError(
            f"Every row in {root} has six values and ends in a whole number, so they seem to be "
            "boxes with a confidence and a track id. Remove those two columns."
        )


def _object(fields: list[str], rows: RowFormat, size: tuple[int, int]) -> dict[str, Any]:
    try:
        index, *values = map(as_number, fields)
    except ValueError:
        raise InputError("is not a row of numbers.") from None
    if index not in rows.names:
        raise InputError(f"has a class that is not among the {len(rows.names)} names.")
    values = _without_extras(values, fields[-1].isdecimal(), rows.point_values)
    if max(values[:4]) > _LARGEST_FRACTION:
        raise InputError("is in pixels. YOLO has fractions of the image's sides.")
    if max(values) > _LARGEST_FRACTION:
        raise InputError(
            "is no outline. If its box is followed by key points, give kpt_shape in data.yaml. "
            "If by a confidence and a track id, remove those."
        )
    pixels = [value * size[place % 2] for place, value in enumerate(values)]
    found = dict(name=rows.names[int(index)], ends_in_an_id=len(values) == 6 and fields[-1] == "1")
    if len(values) == 4:
        x, y, width, height = pixels
        return dict(found, bbox=[x - width / 2, y - height / 2, width, height])
    xs, ys = pixels[::2], pixels[1::2]
    box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    return dict(found, bbox=box, segmentation=[pixels])


def _without_extras(values: list[float], ends_whole: bool, point_values: int) -> list[float]:
    """Without key points, and without the track id that CVAT may add."""
    has_one_more = len(values) == 5 + point_values if point_values else len(values) % 2 == 1
    if has_one_more and len(values) > 4:
        if not ends_whole:
            raise InputError(
                "ends in a confidence, so it is a model's prediction. To train on it, remove that "
                "column."
            )
        values = values[:-1]
    if point_values and len(values) not in (4, 4 + point_values):
        raise InputError(f"is not a class, a box and the {point_values} values of kpt_shape.")
    if len(values) < 4:
        raise InputError("is not a class with a centre and a size, or with an outline.")
    return values[:4] if point_values else values
