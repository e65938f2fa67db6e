"""Progress bars."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LOGGED_BARS = 30


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> Any:
    """A tqdm bar that leaves nothing in a terminal, and adds to a log file only now and then."""
    is_watched = sys.stderr.isatty()
    interval = 0.5 if is_watched else _SECONDS_BETWEEN_LOGGED_BARS
    return tqdm(items, description, leave=False, delay=interval, mininterval=interval, **options)
