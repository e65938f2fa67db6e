"""Knows an image file by its content, whatever its name is and wherever it lies."""

import base64
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from ..progress import progress
from .layouts.listing import grouped

_BYTES, _BLOCK = 6, 4096
# Any change to such an image alters its length, or its bytes from there on.
_COMPRESSED = (b"\xff\xd8", b"\x89P")


def fingerprint(path: str | Path) -> bytes:
    """Of the length and three blocks of a JPEG or PNG file, and of all of any other."""
    with Path(path).open("rb", buffering=0) as file:
        size, blocks = os.fstat(file.fileno()).st_size, [file.read(_BLOCK)]
        if size > 3 * _BLOCK and blocks[0].startswith(_COMPRESSED):
            for place in (size // 2, size - _BLOCK):
                file.seek(place)
                blocks.append(file.read(_BLOCK))
        else:
            blocks.append(file.read())
    return hashlib.blake2b(b"".join([b"%d " % size, *blocks]), digest_size=_BYTES).digest()


def fingerprints(paths: Sequence[str | Path]) -> list[bytes]:
    return [fingerprint(each) for each in progress(paths, "Comparing images", unit=" files")]


def as_text(prints: Iterable[bytes]) -> str:
    """Sorted, so that not even the order of the names shows."""
    return base64.b64encode(b"".join(sorted(set(prints)))).decode()


def from_text(text: str) -> frozenset[bytes]:
    joined = base64.b64decode(text)
    return frozenset(joined[at : at + _BYTES] for at in range(0, len(joined), _BYTES))


def identical_groups(paths: Sequence[str]) -> list[list[str]]:
    """Only files of the same length are read."""
    alike = [p for same in grouped(paths, os.path.getsize).values() if len(same) > 1 for p in same]
    prints = dict(zip(alike, fingerprints(alike), strict=True))
    return [same for same in grouped(alike, prints.get).values() if len(same) > 1]


class ImageSet(Protocol):
    def copies_among(self, paths: Sequence[str]) -> set[str]:
        """Those of the files that are identical to one of this set."""


class ImageFiles:
    """A set of images that are on the disk."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    def __deepcopy__(self, memo: object) -> "ImageFiles":
        """mmengine copies the config that holds this."""
        return self

    def copies_among(self, paths: Sequence[str]) -> set[str]:
        sizes = grouped(paths, os.path.getsize)
        own = grouped(self.paths, os.path.getsize)
        rivals = own.keys() & sizes
        known = set(fingerprints([path for size in rivals for path in own[size]]))
        return {path for size in rivals for path in sizes[size] if fingerprint(path) in known}


class ImagePrints:
    """A set of images that a checkpoint knows."""

    def __init__(self, text: str) -> None:
        self.prints = from_text(text)

    def copies_among(self, paths: Sequence[str]) -> set[str]:
        found = zip(paths, fingerprints(paths), strict=True) if self.prints else ()
        return {path for path, own in found if own in self.prints}
