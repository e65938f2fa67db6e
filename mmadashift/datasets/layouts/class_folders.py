"""A folder of images for each class."""

import posixpath
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ...errors import InputError, abridge
from ..image_files import IMAGE_SUFFIXES
from .listing import Listing, NoLayout
from .records import Folder, ImageRecord, Ledger, remembered
from .split_names import split_named, splits_among

_NOT_CLASSES = {"images", "jpegimages", "masks", "labels", "annotations"}


def class_folders(parent: str) -> list[str]:
    return Listing(Path(parent)).entries("").folders


def files_by_class(listing: Listing, parent: str) -> dict[str, list[str]]:
    """For each folder in `parent`, its files at any depth."""
    folders = listing.entries(parent).folders
    return {name: sorted(listing.walk(posixpath.join(parent, name))) for name in folders}


def note_on_others(files: Iterable[str]) -> list[str]:
    """On the files in class folders that are not images, if there are any."""
    names = sorted(files)
    return (
        [f"{len(names):,} files are not images and are left out: {abridge(names)}."]
        if names
        else []
    )


@remembered
def read_class_folders(listing: Listing) -> Folder:
    records, others, ledger = [], [], Ledger()
    for parent, split in _parents(listing).items():
        for name, files in files_by_class(listing, parent).items():
            records += [ImageRecord(f, split, label=name.strip()) for f in files if _is_image(f)]
            others += [file for file in files if not _is_image(file)]
    labels = {record.label for record in records}
    if len(labels) < 2 or _NOT_CLASSES & {label.lower() for label in labels}:
        raise NoLayout(
            f"{listing.describe()}\nClassification needs a folder of images for each of two or "
            "more classes, directly or under train/ and val/."
        )
    ledger.leave_out(listing.images, "are in no class folder")
    classes = sorted({each.label for each in records if each.split in ("", "train")} or labels)
    folder = Folder(listing, "class folders", classes, records, ledger)
    ledger.notes += note_on_others(each for each in others if each not in ledger.images)
    return folder


def _parents(listing: Listing) -> dict[str, str]:
    """The folders that hold the class folders, each with its split."""
    top = ""
    # Other files may lie beside one folder that has all the images.
    while len(names := _with_images(listing, top)) == 1 and not split_named(names[0]):
        top = posixpath.join(top, names[0])
    splits = {
        posixpath.join(top, name): split for name, split in splits_among(names).items() if split
    }
    if not splits or (len(splits) < len(names) and _are_classes(listing, list(splits))):
        return {top: ""}
    if others := [name for name in names if posixpath.join(top, name) not in splits]:
        raise InputError(
            f"{listing.root} has the splits {', '.join(splits)}, and beside them "
            f"{abridge(others)}, which may be classes. Move those into a split or away."
        )
    return {_inside_wrapper(listing, parent): split for parent, split in splits.items()}


def _are_classes(listing: Listing, folders: list[str]) -> bool:
    """Beside bus/ and car/, train/ is a class if it has images of its own, as no split has."""
    has_images = all(any(map(_is_image, listing.entries(each).files)) for each in folders)
    inner = Counter(name for each in folders for name in _with_images(listing, each))
    return has_images and sum(count > 1 for count in inner.values()) < 2


def _inside_wrapper(listing: Listing, folder: str) -> str:
    """Unpacking often gives training_set/training_set/."""
    names = _with_images(listing, folder)
    if len(names) == 1 and names[0] in (posixpath.basename(folder), "images"):
        inner = posixpath.join(folder, names[0])
        return folder if any(map(_is_image, listing.entries(inner).files)) else inner
    return folder


def _with_images(listing: Listing, parent: str) -> list[str]:
    folders = listing.entries(parent).folders
    return [n for n in folders if any(map(_is_image, listing.walk(posixpath.join(parent, n))))]


def _is_image(file: str) -> bool:
    return file.lower().endswith(IMAGE_SUFFIXES)
