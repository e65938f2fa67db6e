"""Finds the images that a file names, and those that belong to files of labels.

One rule holds for all entries of a file, or for all files of labels. So an image that is missing
is an error, and never gives way to another of its name.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from ...errors import InputError, abridge
from .listing import Index, Listing, folded, grouped, stem_path
from .split_names import split_mentioned, split_named, splits_by_folder

_IMAGE_FOLDER = re.compile(r"ima?g|photo|picture|frame", re.IGNORECASE)
# Folders of images and of labels part ways no deeper than this.
_DEEPEST_LEVEL = 6


def locate(
    listing: Listing,
    source: str,
    written: Sequence[str],
    roots: Iterable[str],
    split: str,
    keys: Index | None = None,
) -> list[str]:
    """The image for each path in the file `source`, under the first of its tool's `roots`.

    With `keys`, the paths are looked up there, and not on the disk.
    """
    if not written:
        return []
    find, attempts = keys.get if keys else listing.find, []

    def is_near(file: str | None) -> bool:
        # A copied export still names the original's files, which may have changed since.
        return file is not None and (bool(listing.declaration) or not file.startswith("../"))

    for root in dict.fromkeys(roots):
        attempts.append(found := [find(listing.joined(root, each)) for each in written])
        if all(map(is_near, found)):
            return list(filter(None, found))
    best = max(attempts, key=lambda found: sum(map(is_near, found)))
    if not any(map(is_near, best)):
        listing.under("")
        pool = keys.values if keys else {image: image for image in listing.images}
        best = _after_move(listing, source, written, split, pool)
    for found in (best, *attempts):
        if all(found):
            return list(filter(None, found))
    missing = [path for path, file in zip(written, best, strict=True) if not file]
    raise InputError(f"{listing.root / source} needs files that do not exist: {abridge(missing)}")


def _after_move(
    listing: Listing, source: str, written: Sequence[str], split: str, pool: Mapping[str, str]
) -> list[str | None]:
    """Where none of the paths exists, look for the one folder that has them all."""
    paths = [folded(each).replace("\\", "/").split("/") for each in written]
    depth = len(posixpath.commonprefix([parts[:-1] for parts in paths]))
    origin, tails = paths[0][:depth], ["/".join(parts[depth:]) for parts in paths]
    places = _places_of(tails, pool)
    # Some tools gather the images of several folders in one.
    names = [parts[-1] for parts in paths]
    if not places and len(set(names)) == len(set(tails)):
        tails, places = names, _places_of(names, pool)
    splits = dict(zip(pool.values(), splits_by_folder(list(pool.values())), strict=True))

    def fit(folder: str) -> tuple[bool, int, int]:
        own, ends = splits[next(iter(places[folder].values()))], folded(folder).split("/")[::-1]
        shared_end = posixpath.commonprefix([ends, origin[::-1]])
        return own in ("", split) or not split, len(places[folder]), len(shared_end)

    ranked = grouped(places, fit)
    best = ranked[max(ranked)] if ranked else [""]
    if len(best) > 1 and len(places[best[0]]) == len(set(tails)):
        raise InputError(
            f"The images of {listing.root / source} may be those in any of "
            f"{abridge([f'{each}/' for each in best])}. Keep one of them."
        )
    return [places.get(best[0], {}).get(tail) for tail in tails]


def _places_of(tails: Sequence[str], pool: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """For each folder in which some of these paths exist, the files that they lead to."""
    wanted, places = set(tails), defaultdict[str, dict[str, str]](dict)
    for slashes in {tail.count("/") for tail in wanted}:
        for key, file in pool.items():
            parts = key.split("/")
            if (tail := folded("/".join(parts[-1 - slashes :]))) in wanted:
                places["/".join(parts[: -1 - slashes])][tail] = file
    return dict(places)


def partners(labels: Sequence[str], images: Sequence[str]) -> dict[str, list[str]]:
    """The images at each label's path but for its suffix and one folder, such as Annotations/."""
    found = _paired(labels, images, stem_path, stem_path)
    # Where some labels lie beside their images, one that does not has lost its image.
    mixed = set(map(posixpath.dirname, found))
    rest = [each for each in labels if posixpath.dirname(each) not in mixed]
    taken = {image for each in found.values() for image in each}
    others = [image for image in images if image not in taken]
    for level in range(_DEEPEST_LEVEL if rest else 0):
        key = _without_level(level)
        for keys in ((key, key), (key, stem_path), (stem_path, key)):
            if paired := _paired(rest, others, *keys):
                return found | {label: _likeliest(each, level) for label, each in paired.items()}
    # The two trees have nothing in common, so the names alone must be one to one.
    for key in (_name, _split_and_name) if rest else ():
        if len(set(map(key, rest))) == len(rest) and (paired := _paired(rest, others, key, key)):
            return found | paired
    return found


def _paired(
    labels: Iterable[str],
    images: Iterable[str],
    label_key: Callable[[str], str],
    image_key: Callable[[str], str],
) -> dict[str, list[str]]:
    by_key = grouped(images, image_key)
    index = Index({key: key for key in by_key})
    return {each: by_key[key] for each in labels if (key := index.get(label_key(each)))}


def _likeliest(images: list[str], level: int) -> list[str]:
    """JPEGImages/ goes before a folder of another name."""
    named = [
        each for each in images if _IMAGE_FOLDER.search("".join(each.split("/")[level:-1][:1]))
    ]
    return named or images


def _without_level(level: int) -> Callable[[str], str]:
    def key(path: str) -> str:
        parts = stem_path(path).split("/")
        if level < len(parts) - 1:  # train_labels/ goes with train/, and not with val/.
            parts[level : level + 1] = filter(None, [split_mentioned(parts[level])])
        return "/".join(parts)

    return key


def _name(path: str) -> str:
    return posixpath.basename(stem_path(path))


def _split_and_name(path: str) -> str:
    splits = filter(None, map(split_named, path.split("/")[:-1]))
    return f"{next(splits, '')}/{_name(path)}"


def one_each(listing: Listing, found: Mapping[str, list[str]], kind: str) -> dict[str, str]:
    """From each image to its file of labels, which the messages call a `kind`."""
    paired: dict[str, str] = {}
    for label, images in found.items():
        if len(images) != 1:
            fits = f"may be for any of {abridge(images)}" if images else "has no image"
            raise InputError(
                f"The {kind} {listing.root / label} {fits}. Each needs one of its name."
            )
        if paired.setdefault(images[0], label) != label:
            raise InputError(
                f"{listing.root / images[0]} has two {kind}s, {paired[images[0]]} and {label}. "
                "Keep one."
            )
    return paired
