"""Progress bars in a terminal, and plain lines elsewhere."""

import sys
from collections.abc import Iterable
from typing import IO, Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30
_LINE = "{desc}: {n_fmt} of {total_fmt}, {remaining} left{postfix}"


def progress(
    items: Iterable[Any] | None, description: str, file: IO[str] | None = None, **options: Any
) -> Any:
    """A tqdm bar that leaves nothing in a terminal, and adds to a log file only now and then."""
    file = file or sys.stderr
    interval, output = (0.5, file) if file.isatty() else (_SECONDS_BETWEEN_LINES, _Lines(file))
    options = dict(delay=interval, mininterval=interval, leave=False, file=output) | options
    if not file.isatty():
        layout = options.get("bar_format", _LINE).replace(" |{bar}|", ":")
        options.update(bar_format=layout, position=0, maxinterval=interval)
    return tqdm(items, description, **options)


class _Lines:
    """Makes a line of each state that a bar would draw over the one before."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip().replace(", ? left", ""), file=self.file, flush=True)
