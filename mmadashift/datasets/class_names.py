"""Reads class lists and label maps, and matches classes by name."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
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
# The titles that a table's columns may have.
_COLUMNS = dict(
    name="(class|label)?names?|class|label",
    value="(pixel|class|label)?(value|id|index)",
    r="r|red",
    g="g|green",
    b="b|blue",
)
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|overall):?", re.IGNORECASE)


class LabelMap(NamedTuple):
    source: str
    # By a mask's value, or by its colour as 0xRRGGBB.
    names: dict[int, str]
    has_colours: bool = False

    def without_total(self, is_used: Callable[[int, str], bool]) -> "LabelMap":
        """A last class named so is a table's sum, unless the labels use it, as a receipt's may."""
        *others, (value, name) = self.names.items()
        is_sum = _TOTAL.fullmatch(name) and not is_used(value, name)
        return self._replace(names=dict(others)) if is_sum else self


def read_label_map(path: Path) -> LabelMap:
    """One class on each line, alone or with its value or colour; or a JSON list or object."""
    if path.suffix.lower() == ".json":
        return _from_json(path)
    # labelme lists __ignore__ before the class of value 0.
    lines = [line for line in read_lines(path) if line[0] != "#" and line != "__ignore__"]
    lines = lines[:-1] if _ends_in_sum(lines) else lines
    rows = _table_rows(lines, path) if path.suffix.lower() == ".csv" else None
    rows = _line_rows(lines, path) if rows is None else rows
    if not rows:
        raise InputError(f"{path} names no class.")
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


def _ends_in_sum(lines: list[str]) -> bool:
    """Whether the last line is named so, and lacks a class's numbers or adds up a column."""
    rows = [[cell.strip(' "') for cell in re.split(r"[,;:\t]", line)] for line in lines]
    if len(rows) < 2 or not any(map(_TOTAL.fullmatch, rows[-1])):
        return False
    if [*map(str.isdecimal, rows[-1])] != [*map(str.isdecimal, rows[-2])]:
        return True
    columns = ([int(c) for c in column if c.isdecimal()] for column in zip(*rows, strict=False))
    # The indices 1 and 2 add up to 3 by chance, and so may the parts of colours.
    return not re.search(_COLOUR, lines[-1]) and any(
        len(each) > 2 and each[-1] == sum(each[:-1]) != each[-2] + 1 for each in columns
    )


def _table_rows(lines: list[str], path: Path) -> list[dict[str, str]] | None:
    """None unless the first line is a header."""
    delimiter = max(",;\t", key="".join(lines[:1]).count)
    header, *rows = [*csv.reader(lines, delimiter=delimiter, skipinitialspace=True)] or [[]]
    columns = {
        role: place
        for place, title in enumerate(header)
        for role, titles in _COLUMNS.items()
        if re.fullmatch(titles, re.sub(r"[\W_]", "", title.lower()))
    }
    if "name" not in columns:
        return None
    if len(columns.keys() & {*"rgb"}) in (1, 2):
        raise InputError(f"{path} needs all three columns of a colour: r, g and b.")
    found = []
    for row in filter(any, rows):
        cells = {role: "".join(row[place : place + 1]).strip() for role, place in columns.items()}
        if not all(text.isdecimal() for role, text in cells.items() if role != "name"):
            raise InputError(f"{path}: the row {delimiter.join(row)!r} lacks a whole number.")
        found.append(cells)
    return found


def _line_rows(lines: list[str], path: Path) -> list[dict[str, str]]:
    pattern = next(each for each in _LINES if all(re.fullmatch(each, line) for line in lines))
    rows = [match.groupdict() for line in lines if (match := re.fullmatch(pattern, line))]
    for line, row in zip(lines, rows, strict=True):
        # A number among a name's fields shows a table that was not understood.
        if re.search(
            r"[,;:\t]\s*\d[\d.]*\s*([,;:\t]|$)|^\d[\d.eE+]*\s*[,;:\t]|[,;\t]$", row["name"]
        ):
            raise InputError(
                f"{path}: {line!r} is not written as the other lines are. Each must be NAME, or "
                "each VALUE,NAME, or each NAME,RED,GREEN,BLUE."
            )
    return rows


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
