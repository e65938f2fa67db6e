"""The files of a data folder. Their paths are text, with slashes, and relative to its root."""

import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError, abridge
from ..image_files import IMAGE_SUFFIXES
from .split_names import split_named


class NoLayout(InputError):
    """A folder in which no layout of the task was found."""


class _Entries(NamedTuple):
    files: list[str]
    folders: list[str]


class Listing:
    """Reads each folder once, when it is needed. Hidden files and folders do not count."""

    def __init__(self, root: Path) -> None:
        self.root = root
        # The file that the user named in the place of a folder.
        self.declaration = ""
        # Those in every folder that has been listed whole.
        self.files: dict[str, None] = {}
        self._entries: dict[str, _Entries] = {}
        self._names: dict[str, Index] = {}

    @classmethod
    def of_export(cls, place: Path) -> "Listing":
        """List a whole folder. Around a YAML file, only what that names gets listed."""
        if place.is_file() and place.suffix.lower() in (".yaml", ".yml"):
            listing = cls(place.parent)
            listing.declaration, listing.files = place.name, {place.name: None}
            listing.entries("")
            return listing
        if not place.is_dir():
            raise NoLayout(f"There is no folder at {place}. Pass the data's with --data-root.")
        # An unpacked archive often has one folder around everything, whose name tells nothing.
        while not (top := (listing := cls(place)).entries("")).files:
            held = [name for name in top.folders if next(listing.walk(name), None)]
            if len(held) != 1 or split_named(held[0]):
                break
            place /= held[0]
        listing.under("")
        return listing

    @property
    def images(self) -> list[str]:
        return self.ending(*IMAGE_SUFFIXES)

    def ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    def entries(self, folder: str) -> _Entries:
        """Empty if there is no such folder."""
        if folder not in self._entries:
            self._entries[folder] = _read_folder(self.root / folder)
        return self._entries[folder]

    def walk(self, folder: str, above: tuple[Any, ...] = ()) -> Iterator[str]:
        """The files at any depth, and behind links."""
        files, folders = self.entries(folder)
        # A link may lead back to a folder above it.
        if (files or folders) and (place := (self.root / folder).stat()[1:3]) not in above:
            yield from (posixpath.join(folder, name) for name in files)
            for name in folders:
                yield from self.walk(posixpath.join(folder, name), (*above, place))

    def under(self, folder: str) -> list[str]:
        """As `walk`, and from now on these files are among `files`."""
        found = list(self.walk(folder))
        self.files.update(dict.fromkeys(found))
        return found

    def find(self, path: str) -> str | None:
        """The file at this path, which Windows or macOS may have spelt in another case or form."""
        if path in self.files:
            return path
        folder, name = posixpath.split(path)
        if folder not in self._names:
            self._names[folder] = Index({each: each for each in self.entries(folder).files})
        return (found := self._names[folder].get(name)) and posixpath.join(folder, found)

    def joined(self, folder: str, written: str) -> str:
        """The path that a file in `folder` means by `written`."""
        path = posixpath.normpath(posixpath.join(folder, written.replace("\\", "/")))
        if posixpath.isabs(path):
            path = Path(os.path.relpath(path, self.root)).as_posix()
        return "" if path == "." else path

    def fingerprint(self) -> int:
        """Of all that has been read, as it is on the disk now."""
        return hash(tuple(_stamps(self.root / folder) for folder in self._entries))

    def describe(self) -> str:
        counts = Counter(posixpath.splitext(file)[1].lower() or "other" for file in self.files)
        kinds = abridge([f"{count:,} {suffix}" for suffix, count in counts.most_common()], 6)
        folders = [f"{name}/" for name in self.entries("").folders]
        text = f"{self.root} has " + (f"these files: {kinds}." if kinds else "no file.")
        return f"{text} Its folders are {abridge(folders, 8)}." if folders else text


class Index:
    """Finds a key as it is, or else the only one that differs in case or in Unicode's form."""

    def __init__(self, values: dict[str, str]) -> None:
        self.values = values
        self._folded: dict[str, list[str]] | None = None

    def get(self, key: str) -> str | None:
        if key in self.values:
            return self.values[key]
        if self._folded is None:
            self._folded = grouped(self.values, folded)
        alike = self._folded.get(folded(key), ())
        return self.values[alike[0]] if len(alike) == 1 else None


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def stem_path(path: str) -> str:
    return posixpath.splitext(path)[0]


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [e for e in entries if not e.name.startswith(".") and e.name != "__MACOSX"]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _read_folder(folder: Path) -> _Entries:
    by_kind = grouped(_visible(folder), os.DirEntry.is_dir)
    return _Entries(*(sorted(e.name for e in by_kind.get(kind, ())) for kind in (False, True)))


def _stamps(folder: Path) -> int:
    stats = ((each.name, each.stat(follow_symlinks=False)) for each in _visible(folder))
    return hash(frozenset((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats))
