"""Ultralytics' YAML file and Darknet's obj.data, which name the classes and each split's images."""

import posixpath
import re
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError
from ..class_names import tidy_names
from ..image_files import IMAGE_SUFFIXES
from ..text_files import read_lines, read_text
from .finding import locate
from .listing import Listing
from .records import Ledger
from .split_names import split_named
from .yolo_rows import RowFormat

_CLASS_KEY = re.compile(r"""(^|[{,\r]\s*)["']?(names|nc)["']?\s*:""", re.MULTILINE)
# A model's file has `nc` too.
_MODEL_KEY = re.compile(r"^backbone\s*:", re.MULTILINE)
_DARKNET_LINE = re.compile(r"^\s*([^#=\s][^=]*?)\s*=\s*(.*?)\s*$", re.MULTILINE)
_MOST_CLASSES = 100_000


def declarations_in(listing: Listing) -> list[str]:
    if listing.declaration:
        return [listing.declaration]
    texts = {file: read_text(listing.root / file) for file in listing.ending(".yaml", ".yml")}
    found = [
        f for f, text in texts.items() if _CLASS_KEY.search(text) and not _MODEL_KEY.search(text)
    ]
    names = re.compile(rb"^\s*names\s*=", re.MULTILINE)
    return found or [
        f for f in listing.ending(".data") if names.search((listing.root / f).read_bytes())
    ]


def read_declaration(
    listing: Listing, file: str, ledger: Ledger
) -> tuple[RowFormat, dict[str, list[str]]]:
    """The format of the rows, and the images of each split that the file names."""
    path, is_darknet = listing.root / file, file.lower().endswith(".data")
    settings = _read_darknet(listing, file) if is_darknet else _read_yaml(path)
    entries = [
        (split_named(key), key, str(place).strip())
        for key, value in settings.items()
        if split_named(key) and value and value not in ("null", "~")
        for place in (value if isinstance(value, list) else [value])
    ]
    base, places = _places(listing, file, str(settings.get("path") or ""), entries)
    splits: dict[str, dict[str, None]] = {}
    for (split, key, written), place in zip(entries, places, strict=True):
        images = _images_at(listing, place, base, split) if place is not None else []
        if images:
            splits.setdefault(split, {}).update(dict.fromkeys(images))
        elif split == "test":  # Ultralytics does not need it, and Roboflow lists one in any case.
            ledger.notes.append(f"{path.name} has {key}: {written}, where there is no image.")
        else:
            raise InputError(f"{path} has {key}: {written}, where there is no image.")
    rows = RowFormat(_names(settings, path), _point_values(settings, path))
    return rows, {split: list(images) for split, images in splits.items()}


def _places(
    listing: Listing, file: str, root: str, entries: list[tuple[str, str, str]]
) -> tuple[str, list[str | None]]:
    """The data set's folder, and each entry's file or folder if it exists.

    The paths may be another machine's. The same leading folders are then dropped from them all.
    """
    here = posixpath.dirname(file)
    written = [posixpath.join(root, each.replace("\\", "/")) for _, _, each in entries]
    paths = [posixpath.normpath(each.replace("\\", "/")).split("/") for each in written]
    shared = len(posixpath.commonprefix([parts[:-1] for parts in paths]))
    attempts = [
        [listing.joined(here, "/".join(parts[dropped:])) for parts in paths]
        for dropped in range(shared + 1)
    ]
    # `path` may also be stale beside entries that lead out of it.
    attempts.append([listing.joined(here, each.removeprefix("../")) for _, _, each in entries])
    if not listing.declaration:  # A copy that the user names goes before its original.
        attempts.sort(key=lambda places: any(each.startswith("..") for each in places))
    found = [[each if (listing.root / each).exists() else None for each in a] for a in attempts]
    needed = [at for at, (split, _, _) in enumerate(entries) if split != "test"]
    # The first that has any, so that a missing folder is never made up for from elsewhere.
    best = next((each for each in found if any(each[at] is not None for at in needed)), found[0])
    base = listing.joined(here, root)
    return base if best is found[0] and (listing.root / base).is_dir() else here, best


def _images_at(listing: Listing, place: str, base: str, split: str) -> list[str]:
    if (listing.root / place).is_dir():
        return [each for each in listing.under(place) if each.lower().endswith(IMAGE_SUFFIXES)]
    if place.lower().endswith(IMAGE_SUFFIXES):
        return [place]
    lines, here = read_lines(listing.root / place), posixpath.dirname(place)
    # CVAT and Darknet write data/ for the export's own folder.
    if (
        all(each.startswith("data/") for each in lines)
        and "data" not in listing.entries(here).folders
    ):
        lines = [each.removeprefix("data/") for each in lines]
    return locate(listing, place, lines, [here, base, ""], split)


def _read_yaml(path: Path) -> dict[str, Any]:
    """All values come as text, so `no` and `007` stay names, and no tag builds an object."""
    text = read_text(path)
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)):
            raise InputError(
                f"{path} has aliases (*NAME), which can expand without bound. Write them out."
            )
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return settings if isinstance(settings, dict) else {}


def _read_darknet(listing: Listing, file: str) -> dict[str, Any]:
    """With the keys of the YAML file."""
    settings: dict[str, Any] = dict(_DARKNET_LINE.findall(read_text(listing.root / file)))
    here, written = posixpath.dirname(file), settings["names"].replace("\\", "/")
    places = (listing.joined(here, each) for each in (posixpath.basename(written), written))
    if not (names := next(filter(None, map(listing.find, places)), None)):
        raise InputError(f"{listing.root / file} has names = {written}, which does not exist.")
    settings["names"] = read_lines(listing.root / names)
    if not settings["names"]:
        raise InputError(f"{listing.root / names} names no class.")
    return settings | ({"nc": settings["classes"]} if "classes" in settings else {})


def _names(settings: dict[str, Any], source: Path) -> dict[int, str]:
    names, count = settings.get("names"), str(settings.get("nc", ""))
    if not names and count.isdecimal() and 0 < int(count) <= _MOST_CLASSES:
        names = [f"class_{index}" for index in range(int(count))]
    pairs = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(pairs, dict) or not all(
        str(k).isdecimal() and isinstance(v, str) for k, v in pairs.items()
    ):
        raise InputError(f"{source}: names must be a list, or a map from indices to names.")
    if count and count != str(len(pairs)):
        raise InputError(f"{source} has nc: {count}, but {len(pairs)} names.")
    return dict(sorted(zip(map(int, pairs), tidy_names(pairs.values(), source), strict=True)))


def _point_values(settings: dict[str, Any], source: Path) -> int:
    shape = settings.get("kpt_shape") or ["0", "0"]
    if not (isinstance(shape, list) and len(shape) == 2 and all(str(n).isdecimal() for n in shape)):
        raise InputError(f"{source}: kpt_shape must be two whole numbers, as in [17, 3].")
    return int(shape[0]) * int(shape[1])
