"""Gives records their splits, by lists such as train.txt or else by their folders."""

import posixpath
import re
from dataclasses import replace

from ...errors import InputError, abridge
from ..image_files import IMAGE_SUFFIXES
from ..text_files import read_lines
from .finding import locate
from .listing import Index, Listing, grouped, stem_path
from .records import ImageRecord, Ledger
from .split_names import split_named, splits_by_folder

# CamVid's lists give a mask after each image, and some of Pascal VOC's a flag.
_ENTRY = re.compile(rf"(.+?)(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?:\s.*)?", re.IGNORECASE)
_LIST_NAME = re.compile(r"(train|training|trainval|val|valid|validation|test|testing)\.txt")
_VOC_LISTS = re.compile(r"((?:.*/)?)ImageSets/([^/]+)/[^/]+")


def with_splits(
    listing: Listing, records: list[ImageRecord], unlabelled: list[str], task: str, ledger: Ledger
) -> list[ImageRecord]:
    """`task` names the folder in Pascal VOC's ImageSets/ whose lists count."""
    folders = splits_by_folder([each.image for each in records])
    lists = _lists(listing, task, {each.label_file for each in records})
    by_folder = [replace(each, split=split) for each, split in zip(records, folders, strict=True)]
    by_image, listed = {each.image: each for each in records}, []
    for base, files in grouped(lists, _base_of).items():
        within = [each for each in (*unlabelled, *by_image) if each.startswith(base)]
        for split, images in _listed_images(listing, base, files, within).items():
            listed += [replace(by_image[each], split=split) for each in images if each in by_image]
    # A list of the training images alone does not undo a folder val/.
    has_more = all(folders) and {*folders} > {each.split for each in listed}
    agree = {(r.image, r.split) for r in listed} <= {(r.image, r.split) for r in by_folder}
    if not lists or (has_more and agree):
        return by_folder
    ledger.leave_out(by_image, "are in no list of a split")
    return listed


def _lists(listing: Listing, task: str, label_files: set[str]) -> list[str]:
    names = ((file, posixpath.basename(file).lower()) for file in listing.ending(".txt"))
    lists = [file for file, name in names if _LIST_NAME.fullmatch(name) and file not in label_files]
    tasks = {file: match[2] if (match := _VOC_LISTS.fullmatch(file)) else "" for file in lists}
    for wanted in (task, "", "Main", "Segmentation"):
        if found := [file for file in lists if tasks[file] == wanted]:
            return found
    return []


def _base_of(file: str) -> str:
    """The folder that a list speaks for, with its slash. VOCdevkit has one for each year."""
    return match[1] if (match := _VOC_LISTS.fullmatch(file)) else ""


def _listed_images(
    listing: Listing, base: str, files: list[str], images: list[str]
) -> dict[str, list[str]]:
    # trainval.txt joins two other lists, and serves only in the absence of the first.
    joined = [file for file in files if _stem(file).lower() == "trainval"]
    by_split = grouped((f for f in files if f not in joined), lambda file: split_named(_stem(file)))
    if is_joined := bool(joined) and "train" not in by_split:
        by_split["train"] = joined
    keys, found = Index({stem_path(each): each for each in images}), {}
    for split, (file, *others) in by_split.items():
        if others:
            raise InputError(
                f"{listing.root} has several {split} lists: {abridge([file, *others])}"
            )
        lines = [each for each in read_lines(listing.root / file) if not each.startswith("# ")]
        roots = [f"{base}JPEGImages", posixpath.dirname(file), base, f"{base}images/{_stem(file)}"]
        entries = list(map(_entry, lines))
        found[split] = list(dict.fromkeys(locate(listing, file, entries, roots, split, keys)))
    if is_joined:
        validated = set(found.get("val", ()))
        found["train"] = [each for each in found["train"] if each not in validated]
    return found


def _entry(line: str) -> str:
    """The image's path without its suffix."""
    # CVAT quotes a name that has spaces.
    line = quoted[1] if (quoted := re.match(r'"(.+?)"', line)) else line
    return match[1] if (match := _ENTRY.fullmatch(line)) else re.sub(r"\s+(-1|0|1)$", "", line)


def _stem(file: str) -> str:
    return posixpath.basename(stem_path(file))
