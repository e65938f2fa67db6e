"""Pascal VOC: an XML file for each image."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from ...errors import InputError
from ...progress import progress
from ..text_files import as_number
from .listing import Listing, split_of
from .records import ImageRecord, split_by_lists

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def find(listing: Listing) -> list[Path]:
    tag = re.compile(rb"<annotation[\s>]")
    files = listing.ending(".xml")
    return files if any(tag.search((listing.root / f).read_bytes()) for f in files) else []


def read(
    listing: Listing, files: list[Path], notes: list[str]
) -> tuple[list[str], list[ImageRecord]]:
    """The format declares no classes."""
    records = [_record(listing, file) for file in progress(files, "Reading labels")]
    objects = [each for record in records for each in record.objects]
    # The standard counts pixels from 1 and includes the last. Some tools write plain coordinates.
    corners = [value for each in objects for value in each["bbox"]]
    start = int(all(value >= 1 and float(value).is_integer() for value in corners))
    notes.append(f"The boxes' corners are taken to count from {start}.")
    for each in objects:
        left, top, right, bottom = each["bbox"]
        each["bbox"] = [left - start, top - start, right - left + start, bottom - top + start]
    return [], split_by_lists(listing, records, notes)


def _record(listing: Listing, file: Path) -> ImageRecord:
    from defusedxml import ElementTree

    path = listing.root / file
    try:
        root = ElementTree.parse(path, forbid_dtd=True).getroot()
        if root.tag != "annotation":
            raise ValueError(f"it begins with <{root.tag}>")
        width, height = (
            int(as_number(root.findtext(f"size/{s}") or 0)) for s in ("width", "height")
        )
        objects = [_object(each) for each in root.findall("object")]
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a Pascal VOC file: {error}") from error
    # The name inside is often that of a file since renamed.
    image = listing.image_for(file) or listing.image_named(
        (root.findtext("filename") or file.stem).strip(), file
    )
    return ImageRecord(
        image, split_of(file.parent), (width, height) if width and height else None, objects
    )


def _object(element: Element) -> dict[str, Any]:
    if not (name := (element.findtext("name") or "").strip()):
        raise ValueError("an object has no name")
    corners = [element.findtext(f"bndbox/{side}") for side in _SIDES]
    if None in corners:
        raise ValueError(f"a {name} has no whole bndbox")
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return dict(name=name, bbox=list(map(as_number, corners)), iscrowd=int(is_difficult))
