"""Writes each of our files whole or not at all, and never over a file of somebody else's.

A folder's ledger has the digests of what was written there, so an edited file is the user's.
"""

import hashlib
import itertools
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from .errors import InputError, abridge

LEDGER = ".mmadashift-files"
_PARTIAL = ".mmadashift-{}.partial"


@contextmanager
def replacing(target: Path, advice: str = "", *, keeps_suffix: bool = False) -> Iterator[Path]:
    """Give a path to write to. Once that is whole and on the disk, it becomes `target`.

    This is for names that are ours alone, such as a checkpoint's. Others need `writing`.
    `keeps_suffix` is for a writer that takes the format from the name.
    """
    require_folder(target.parent)
    partial = target.with_name(_PARTIAL.format(uuid.uuid4().hex) + target.suffix * keeps_suffix)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        _flush(partial)
        partial.replace(target)
        if os.name == "posix":
            _flush(target.parent)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}. {advice}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def writing(target: Path, *, keeps_suffix: bool = False) -> Iterator[Path]:
    """As `replacing`, but raise where `target` is a file that we did not write."""
    with replacing(target, keeps_suffix=keeps_suffix) as partial:
        yield partial
        digest = _digest(partial)
        if not (target.is_file() and _digest(target) == digest):
            require_replaceable(target)
        # Before the file, so that a kill cannot leave one of ours unlisted.
        with target.with_name(LEDGER).open("a") as ledger:
            ledger.write(f"\n{digest}")


def write_text(target: Path, text: str) -> None:
    with writing(target) as partial:
        partial.write_bytes(text.encode("utf-8", "replace"))


def require_replaceable(*targets: Path) -> None:
    """Call this before the work whose results they are to hold."""
    for folder in {target.parent for target in targets}:
        require_folder(folder)
    if taken := [str(target) for target in targets if not is_replaceable(target)]:
        raise InputError(
            f"{abridge(taken)} would be overwritten, and mmadashift did not write that, or it "
            "has changed since. Move it away, or write to another place."
        )


def is_replaceable(target: Path) -> bool:
    if not target.is_file():
        return not os.path.lexists(target)
    if not target.stat().st_size:  # As programs make them to reserve a name.
        return True
    digest, folder = _digest(target), target.parent.resolve()
    if digest not in _read_ledger(folder):
        _read_ledger.cache_clear()
    return digest in _read_ledger(folder)


def free_name(target: Path) -> Path:
    """`target`, or NAME-2 and so on where it is not ours. For a file that must not stop a run."""
    numbered = (target.with_stem(f"{target.stem}-{number}") for number in itertools.count(2))
    return next(filter(is_replaceable, itertools.chain([target], numbered)))


def require_folder(path: Path) -> None:
    """Raise unless it is a folder or can become one."""
    existing = next((each for each in (path, *path.parents) if each.exists()), None)
    if existing and not existing.is_dir():
        raise InputError(f"{existing} is a file, and a folder is needed there. Name another.")


def remove_partial_files(folder: Path) -> None:
    """Those of killed processes. The caller must be the folder's only writer."""
    for path in folder.glob(_PARTIAL.format("*")):
        path.unlink(missing_ok=True)


@lru_cache(maxsize=8)
def _read_ledger(folder: Path) -> set[str]:
    ledger = folder / LEDGER
    return set(ledger.read_text("ascii", "replace").split()) if ledger.is_file() else set()


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:32]


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
