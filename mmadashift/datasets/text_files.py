"""Reads the text files that come with data."""

import math
from pathlib import Path
from typing import Any

from mmengine.fileio import get

from ..errors import InputError


def read_text(path: str | Path, backend_args: dict[str, Any] | None = None) -> str:
    try:
        return get(path, backend_args).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from error


def read_lines(path: str | Path, backend_args: dict[str, Any] | None = None) -> list[str]:
    """Those that are not blank, without the spaces around them."""
    return [line.strip() for line in read_text(path, backend_args).splitlines() if line.strip()]


def as_number(value: Any) -> float:
    """Tools write numbers as text too. Raises ValueError for anything else."""
    if not isinstance(value, int | float | str):
        raise ValueError(f"{value!r} is not a number")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{value!r} is not finite")
    return int(number) if number.is_integer() and not isinstance(value, float) else number
