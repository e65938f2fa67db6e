"""YOLO: a text file for each image.

Ultralytics declares the classes and splits in a YAML file, and Darknet in obj.data. labelImg and
Label Studio write only a list of the classes.
"""

import json
import posixpath
import re
from functools import cache
from pathlib import Path

from ...errors import InputError, abridge
from ...progress import progress
from ..class_names import tidy_names
from ..image_files import displayed_size
from ..text_files import read_lines, read_text
from .finding import one_each, partners
from .listing import Listing, stem_path
from .lists import with_splits
from .records import ImageRecord, Ledger, fit_objects
from .yolo_declarations import declarations_in, read_declaration
from .yolo_rows import RowFormat, read_objects, refuse_tracked_boxes

_CLASS_LIST = re.compile(r"(.*/)?(classes\.txt|[^/]+\.names|_darknet\.labels)", re.IGNORECASE)
_NO_LABELS = re.compile(
    r"(.*/)?(classes|readme.*|licen[cs]e|train|val(id)?|test)\.txt", re.IGNORECASE
)


def find(listing: Listing) -> list[str]:
    if declared := declarations_in(listing):
        return declared
    lists = list(filter(_CLASS_LIST.fullmatch, listing.files))
    return lists if lists and partners(_label_files(listing), listing.images) else []


def read(listing: Listing, files: list[str], ledger: Ledger) -> tuple[list[str], list[ImageRecord]]:
    """Returns the classes in the order of their numbers, and the records."""
    if _CLASS_LIST.fullmatch(files[0]):
        records, formats = _without_declaration(listing, files, ledger)
    elif len(files) > 1:
        raise InputError(
            f"{listing.root} has the files {abridge(files)}. Give --data-root the one to use."
        )
    else:
        records, formats = _as_declared(listing, files[0], ledger)
    for record, rows in zip(progress(records, "Reading labels"), formats, strict=True):
        record.size = displayed_size(listing.root / record.image)[0]
        if record.label_file:
            record.objects = read_objects(listing.root / record.label_file, rows, record.size)
    refuse_tracked_boxes(records, listing.root)
    fit_objects(records, str(listing.root))
    if empty := len({each.image for each in records if not each.label_file}):
        ledger.notes.append(
            f"{empty:,} images have no file of labels, and count as having no objects."
        )
    ledger.labels |= set(_label_files(listing))
    of_training = (f for r, f in zip(records, formats, strict=True) if r.split in ("", "train"))
    distinct = {id(each): each for each in (*of_training, *formats)}.values()
    return list(dict.fromkeys(name for each in distinct for name in each.names.values())), records


def _as_declared(
    listing: Listing, file: str, ledger: Ledger
) -> tuple[list[ImageRecord], list[RowFormat]]:
    rows, splits = read_declaration(listing, file, ledger)
    records = [ImageRecord(image, split) for split, images in splits.items() for image in images]
    for record in records:
        record.label_file = _labels_of(listing, record.image) or ""
    if splits:
        ledger.leave_out(listing.images, f"are in no split of {posixpath.basename(file)}")
    else:
        records = [ImageRecord(i, label_file=_labels_of(listing, i) or "") for i in listing.images]
        records = with_splits(listing, records, [], "", ledger)
    for folder in {posixpath.dirname(each.label_file) for each in records if each.label_file}:
        listing.files.update(
            dict.fromkeys(posixpath.join(folder, n) for n in listing.entries(folder).files)
        )
    return records, [rows] * len(records)


def _labels_of(listing: Listing, image: str) -> str | None:
    """Ultralytics puts labels/ for the last images/ of the path, and CVAT for the first."""
    *folders, name = f"{stem_path(image)}.txt".split("/")
    levels = [at for at, folder in enumerate(folders) if folder.lower() == "images"]
    places = [
        [*folders[:at], word, *folders[at + 1 :]]
        for at in (*levels[-1:], *levels[:1])
        for word in ("labels", "Labels")
    ]
    return next(
        filter(None, (listing.find("/".join([*p, name])) for p in (*places, folders))), None
    )


def _without_declaration(
    listing: Listing, lists: list[str], ledger: Ledger
) -> tuple[list[ImageRecord], list[RowFormat]]:
    paired = one_each(listing, partners(_label_files(listing), listing.images), "label file")
    by_folder = {posixpath.dirname(each): each for each in lists}
    # labelImg keeps its list among the labels, and saves no file for an image that nobody did.
    is_labelimg = any(posixpath.dirname(each) in by_folder for each in paired.values())
    images = list(paired) if is_labelimg else listing.images
    records = [ImageRecord(image, label_file=paired.get(image, "")) for image in images]
    unlabelled = list(set(listing.images).difference(images))
    records = with_splits(listing, records, unlabelled, "", ledger)

    @cache
    def format_in(folder: str) -> RowFormat:
        """Each folder that labelImg has saved into has a list of its own."""
        if folder in by_folder or (not folder and len(lists) == 1):
            return RowFormat(_names_in(listing.root / by_folder.get(folder, lists[0])))
        if not folder:
            raise InputError(f"{listing.root} has the class lists {abridge(lists)}. Keep one.")
        return format_in(posixpath.dirname(folder))

    return records, [format_in(posixpath.dirname(r.label_file or r.image)) for r in records]


def _label_files(listing: Listing) -> list[str]:
    images = set(map(stem_path, listing.images))
    return [
        file
        for file in listing.ending(".txt")
        if not _NO_LABELS.fullmatch(file)
        or stem_path(file) in images
        or ("labels/" in file and not _CLASS_LIST.fullmatch(file))
    ]


def _names_in(path: Path) -> dict[int, str]:
    """Label Studio's numbers are those in its notes.json, whatever order its list has."""
    if not (notes := path.with_name("notes.json")).is_file():
        return dict(enumerate(tidy_names(read_lines(path), path)))
    try:
        pairs = sorted(
            (int(c["id"]), c["name"]) for c in json.loads(read_text(notes))["categories"]
        )
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{notes} does not list categories with an id and a name.") from error
    if len(names := dict(pairs)) < len(pairs):
        raise InputError(f"{notes} gives two classes the same id.")
    return dict(zip(names, tidy_names(names.values(), notes), strict=True))
