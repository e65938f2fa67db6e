"""Pascal VOC: an XML file for each image, in Annotations/ or, as labelImg saves it, beside it."""

import posixpath
import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from ...errors import InputError
from ...progress import progress
from ..image_files import displayed_size
from ..text_files import as_number
from .class_lists import label_map_in
from .finding import one_each, partners
from .listing import Listing
from .lists import with_splits
from .records import ImageRecord, Ledger, fit_objects

_SIDES = ("xmin", "ymin", "xmax", "ymax")
# Pascal VOC's and labelme's folders of masks and of previews.
_NO_PHOTOS = re.compile(r"(^|/)(Segmentation(Class|Object)\w*|\w*Visualization)/")
_BACKGROUNDS = ("background", "_background_")


def find(listing: Listing) -> list[str]:
    tag = re.compile(rb"<annotation[\s>]")
    files = listing.ending(".xml")
    return files if any(tag.search((listing.root / f).read_bytes()) for f in files) else []


def read(listing: Listing, files: list[str], ledger: Ledger) -> tuple[list[str], list[ImageRecord]]:
    """Returns the classes of a list beside the labels, if there is one, and the records."""
    parsed = (_record(listing, file) for file in progress(files, "Reading labels"))
    by_file = {each.label_file: each for each in parsed if each}
    ledger.labels |= set(files)
    ledger.leave_out(set(files) - by_file.keys(), "are not Pascal VOC's")
    ledger.leave_out(filter(_NO_PHOTOS.search, listing.images), "are masks or previews")
    photos = [each for each in listing.images if not _NO_PHOTOS.search(each)]
    paired = one_each(listing, _images_for(by_file, photos), "label file")
    for image, file in paired.items():
        by_file[file].image = image
    unlabelled = [each for each in photos if each not in paired]
    _convert_corners(list(by_file.values()), ledger)
    records = with_splits(listing, list(by_file.values()), unlabelled, "Main", ledger)
    for record in records:
        record.size = record.size or displayed_size(listing.root / record.image)[0]
    fit_objects(records, str(listing.root))
    label_map = label_map_in(listing)
    used = {each["name"] for record in records for each in record.objects}
    listed = (
        label_map.without_total(lambda _, name: name in used).names.values() if label_map else ()
    )
    return [name for name in listed if name in used or name not in _BACKGROUNDS], records


def _images_for(records: dict[str, ImageRecord], photos: list[str]) -> dict[str, list[str]]:
    """By each file's own name, since the one inside is often that of an image since renamed."""
    found = partners(list(records), photos)
    named = {
        file: posixpath.join(posixpath.dirname(file), posixpath.basename(record.image))
        for file, record in records.items()
    }
    taken = {image for images in found.values() for image in images}
    lost = [named[file] for file in records if file not in found]
    by_name_inside = partners(lost, [each for each in photos if each not in taken]) if lost else {}
    for file, record in records.items():
        images = found.get(file) or by_name_inside.get(named[file], [])
        # Of a.jpg and a.png, it is the one that the file names.
        exact = [
            each for each in images if each.endswith(f"/{record.image}") or each == record.image
        ]
        found[file] = exact or images
    return found


def _convert_corners(records: list[ImageRecord], ledger: Ledger) -> None:
    # The standard counts pixels from 1 and includes the last. Some tools write plain coordinates.
    objects = [each for record in records for each in record.objects]
    corners = (value for each in objects for value in each["bbox"])
    start = int(all(value >= 1 and float(value).is_integer() for value in corners))
    ledger.notes.append(f"The boxes' corners are taken to count from {start}.")
    for each in objects:
        left, top, right, bottom = each["bbox"]
        each["bbox"] = [left - start, top - start, right - left + start, bottom - top + start]


def _record(listing: Listing, file: str) -> ImageRecord | None:
    """Its image is the name inside the file. None for XML of another kind."""
    from defusedxml import ElementTree

    path = listing.root / file
    try:
        root = ElementTree.parse(path, forbid_dtd=True).getroot()
        if root.tag != "annotation":
            return None
        width, height = (
            int(as_number(root.findtext(f"size/{s}") or 0)) for s in ("width", "height")
        )
        objects = [_object(each) for each in root.findall("object")]
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a Pascal VOC file: {error}") from error
    name = (root.findtext("filename") or "").strip().replace("\\", "/") or file
    size = (width, height) if width and height else None
    return ImageRecord(name, size=size, objects=objects, label_file=file)


def _object(element: Element) -> dict[str, Any]:
    if not (name := (element.findtext("name") or "").strip()):
        raise ValueError("an object has no name")
    corners = [element.findtext(f"bndbox/{side}") for side in _SIDES]
    if None in corners:
        raise ValueError(f"a {name} has no whole bndbox")
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return dict(name=name, bbox=list(map(as_number, corners)), iscrowd=int(is_difficult))
