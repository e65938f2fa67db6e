"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


@contextmanager
def replacing(target: Path, advice: str = "") -> Iterator[Path]:
    """Give a path to write to. Once that is whole and on the disk, it becomes `target`."""
    partial = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        _flush(partial)
        partial.replace(target)
        if os.name == "posix":
            _flush(target.parent)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. {advice}") from error
    finally:
        if partial.is_file():
            partial.unlink()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
