"""Reads class lists and label maps, and matches classes by name."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, abridge
from .text_files import read_lines, read_text

_COLOUR = r"(?P<r>\d+)[ \t,;]+(?P<g>\d+)[ \t,;]+(?P<b>\d+)"
# A line of a label map, by the tool or data set that writes it so. The last takes any line.
_LINES = [
    rf"(?P<name>[^:]+):{_COLOUR}:.*",  # CVAT
    rf"(?P<name>.+?)\s*[,;\t]\s*{_COLOUR}",  # class_dict.csv
    rf"{_COLOUR}\s+(?P<name>.+)",  # CamVid
    r"(?P<value>\d+)\s*[,;:\t ]\s*(?P<name>.+)",  # Roboflow
    r"(?P<name>.+?)\s*[,;:\t]\s*(?P<value>\d+)",
    r"(?P<name>.+)",
]


class LabelMap(NamedTuple):
    source: str
    # By a mask's value, or by its colour as 0xRRGGBB.
    names: dict[int, str]
    has_colours: bool = False


def read_label_map(path: Path) -> LabelMap:
    """One class on each line, alone or with its value or colour; or a JSON list or object."""
    if path.suffix.lower() == ".json":
        return _from_json(path)
    lines = [line for line in read_lines(path) if not line.startswith("#")]
    if path.suffix.lower() == ".csv":
        lines = [
            ",".join(cells) for cells in csv.reader(lines, skipinitialspace=True) if any(cells)
        ]
        if len(lines) > 1 and not re.search(r"\d", lines[0]) and re.search("[,;]", lines[0]):
            del lines[0]  # A header.
    if not lines:
        raise InputError(f"{path} names no class.")
    pattern = next(each for each in _LINES if all(re.fullmatch(each, line) for line in lines))
    rows = [match.groupdict() for line in lines if (match := re.fullmatch(pattern, line))]
    if has_colours := "r" in rows[0]:
        values = [int(row["r"]) << 16 | int(row["g"]) << 8 | int(row["b"]) for row in rows]
    else:
        values = [int(row.get("value", index)) for index, row in enumerate(rows)]
    return _label_map(path, values, [row["name"] for row in rows], has_colours)


def tidy_names(names: Iterable[Any], source: str | Path) -> list[str]:
    tidy = [str(name).strip() for name in names]
    if repeated := [repr(name) for name, count in Counter(tidy).items() if count > 1]:
        raise InputError(f"{source} has the class {abridge(repeated)} more than once.")
    if "" in tidy:
        raise InputError(f"{source} has a class without a name.")
    return tidy


def both_lists(model_classes: Iterable[str], data_classes: Iterable[str]) -> str:
    return (
        f"\nThe model's classes: {abridge(list(model_classes), 100)}"
        f"\nThe data's classes: {abridge(list(data_classes), 100)}"
    )


def refuse_near_misses(unknown: Iterable[str], classes: Sequence[str], source: str | Path) -> None:
    """A class that the model lacks may be ignored, unless it looks like a slip of the hand."""
    plain = {_plain(name): name for name in classes}
    for name in unknown:
        # Names such as type_1 and type_2 differ on purpose.
        rivals = [each for each in plain if re.sub(r"\D", "", each) == re.sub(r"\D", "", name)]
        if nearest := get_close_matches(_plain(name), rivals, n=1, cutoff=0.85):
            raise InputError(
                f"{source} has labels of the class {name!r}, which would be ignored beside the "
                f"model's {plain[nearest[0]]!r}. If they are one class, give them one name."
            )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()).removesuffix("s")


def _from_json(path: Path) -> LabelMap:
    try:
        content = json.loads(read_text(path))
        pairs = list(enumerate(content) if isinstance(content, list) else content.items())
        if all(isinstance(second, int) for _, second in pairs):
            pairs = [pair[::-1] for pair in pairs]
        values, names = [int(value) for value, _ in pairs], [name.strip() for _, name in pairs]
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is neither a list of names nor a map from values to names."
        ) from error
    return _label_map(path, values, names, False)


def _label_map(path: Path, values: list[int], names: list[str], has_colours: bool) -> LabelMap:
    if len(set(values)) < len(values):
        raise InputError(
            f"{path} gives two classes the same {'colour' if has_colours else 'value'}."
        )
    pairs = zip(values, tidy_names(names, path), strict=True)
    return LabelMap(str(path), dict(pairs if has_colours else sorted(pairs)), has_colours)
