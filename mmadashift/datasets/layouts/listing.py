"""The files under a data folder, and what their paths tell."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from ...errors import InputError, abridge
from ..image_files import IMAGE_SUFFIXES

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class NoLayout(InputError):
    """A folder in which no layout of the task was found."""


class Listing:
    """Its paths are relative to `root`. Hidden files and folders are left out."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise NoLayout(f"There is no folder at {root}. Pass the data's with --data-root.")
        files = sorted(path.relative_to(root).parts for path in files_under(root))
        # An unpacked archive often has one folder around everything, whose name tells nothing.
        outer = list(takewhile(_is_no_split, shared_start(parts[:-1] for parts in files)))
        self.root = root.joinpath(*outer)
        self.files = [Path(*parts[len(outer) :]) for parts in files]
        self.images = self.ending(*IMAGE_SUFFIXES)

    def ending(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def fingerprint(self) -> int:
        stats = ((self.root / file).lstat() for file in self.files)
        return hash((self.root, *self.files, *((s.st_size, s.st_mtime_ns) for s in stats)))

    def describe(self) -> str:
        counts = Counter(file.suffix.lower() or "other" for file in self.files)
        kinds = abridge([f"{count:,} {suffix}" for suffix, count in counts.most_common()], 6)
        folders = sorted({f"{file.parts[0]}/" for file in self.files if len(file.parts) > 1})
        held = f"these files: {kinds}" if kinds else "no file"
        return f"{self.root} has {held}." + f" Its folders are {abridge(folders, 8)}." * bool(
            folders
        )

    def image_named(self, written: str, source: Path) -> Path:
        """The image that the file `source` names, perhaps with the folders of another machine."""
        path = PurePosixPath(written.replace("\\", "/"))
        for place in (source.parent / path, Path(path)):
            if place in self._all_images and split_of(place.parent) in ("", split_of(source)):
                return place
        return self._nearest(self._by_name.get(path.name.casefold(), []), path, source)

    def image_for(self, source: Path) -> Path | None:
        """The image with the stem of a file of labels."""
        found = self._by_stem.get(source.stem)
        return self._nearest(found, PurePosixPath(source), source) if found else None

    def _nearest(self, found: list[Path], written: PurePosixPath, source: Path) -> Path:
        if not found:
            raise InputError(f"{self.root / source} needs files that do not exist: {written}")
        if len(found) == 1:
            return found[0]
        ranks = {
            image: (
                split_of(image.parent) == split_of(source),
                len(shared_start([image.parts[::-1], written.parts[::-1]])),
                len(set(image.parent.parts) & {*source.parent.parts, *written.parent.parts}),
                -len(image.parts),
            )
            for image in found
        }
        highest = max(ranks.values())
        best = [image for image in found if ranks[image] == highest]
        if len(best) > 1:
            names = abridge([str(image) for image in best])
            raise InputError(f"{self.root / source} may mean any of {names}. Keep one of them.")
        return best[0]

    @cached_property
    def _all_images(self) -> set[Path]:
        return set(self.images)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        return grouped(self.images, lambda image: image.name.casefold())

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        return grouped(self.images, lambda image: image.stem)


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def shared_start(paths: Iterable[Sequence[str]]) -> list[str]:
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return [names[0] for names in levels]


def words_of(path: Path | str) -> list[str]:
    return re.findall(r"[a-z]+", str(path).lower())


def split_of(path: Path) -> str:
    """By the last word such as `valid` or `train2017` in a path; "" if it has none."""
    return next((SPLIT_WORDS[w] for w in reversed(words_of(path)) if w in SPLIT_WORDS), "")


def _is_no_split(name: str) -> bool:
    return name.lower().rstrip("0123456789") not in SPLIT_WORDS


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """At any depth and behind links, without the hidden ones."""
    # A link may lead back to a folder above it.
    if (real := folder.resolve()) in above:
        return
    for entry in os.scandir(folder):
        if not entry.name.startswith(".") and entry.name != "__MACOSX":
            path = folder / entry.name
            yield from files_under(path, (*above, real)) if entry.is_dir() else [path]
