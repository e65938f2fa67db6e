"""Keeps the terminal to what a person follows a run by. The log file still gets everything."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from mmengine.logging import MMLogger
from tqdm import tqdm

# The libraries' warnings that come in every run, and that nobody can act on.
_NOISE = re.compile(
    r"will be deprecated|Failed to search registry|The prefix is not set in metric"
    r"|init_weights of \w+ has been called more than once|Advance dataloader"
)
_LIBRARY_FILE = re.compile(r"[/\\](torch|torchvision|numba|mm(?!adashift)[a-z]+)[/\\]")
# The libraries' metrics log their tables of classes.
_TABLE = re.compile(r"^\+-{3,}", re.MULTILINE)
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class _BriefHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text, is_warning = record.getMessage(), record.levelno >= logging.WARNING
        is_wanted = not _NOISE.search(text) if is_warning else _TABLE.search(text)
        if is_wanted or hasattr(record, "is_ours"):
            say(f"{record.levelname}: " * is_warning + text.strip("\n"))


def make_brief(logger: MMLogger) -> None:
    screen = next(each for each in logger.handlers if not isinstance(each, logging.FileHandler))
    brief = _BriefHandler(screen.level)
    brief.filters = screen.filters
    logger.handlers[logger.handlers.index(screen)] = brief


def say(text: str, file: IO[str] | None = None) -> None:
    """Print above any progress bar. A class's name cannot steer the terminal."""
    file = file or sys.stdout
    encoding = getattr(file, "encoding", None) or "utf-8"
    tqdm.write(_CONTROLS.sub(" ", text).encode(encoding, "replace").decode(encoding), file)
    file.flush()


@contextmanager
def logging_library_warnings() -> Iterator[None]:
    """Python warnings that the libraries raise about their own code go to the log file."""
    stock = warnings.showwarning

    def show(message: Any, category: type[Warning], file: str, line: int, *rest: Any) -> None:
        if _LIBRARY_FILE.search(file):
            MMLogger.get_current_instance().info(f"{category.__name__} in {file}: {message}")
        else:
            stock(message, category, file, line, *rest)

    warnings.showwarning = show  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = stock


@contextmanager
def only_our_warnings() -> Iterator[None]:
    """For work inside a user's program, whose output is its own."""
    logger = logging.getLogger("mmadashift")
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        with warnings.catch_warnings():
            # These are about the libraries' own code.
            warnings.filterwarnings("ignore", module=r"(torch|mm(cv|det|engine|pretrain|seg))\.")
            yield
    finally:
        logger.setLevel(level)
