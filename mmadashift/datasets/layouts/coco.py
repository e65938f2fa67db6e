"""COCO files, wherever a tool has put them and their images."""

from pathlib import Path

from ...errors import InputError, abridge
from ..coco_annotations import read_annotations
from .listing import Listing, grouped, split_of
from .records import ImageRecord


def find(listing: Listing) -> list[Path]:
    files = listing.ending(".json")
    # COCO's own folder also has captions and key points.
    files = [file for file in files if file.name.startswith("instances_")] or files
    return [file for file in files if _is_coco(listing.root / file)]


def read(
    listing: Listing, files: list[Path], notes: list[str]
) -> tuple[list[str], list[ImageRecord]]:
    """Returns the classes that the training file declares, and the records."""
    by_split = grouped(files, split_of)
    if len(by_split) < len(files) or ("" in by_split and len(files) > 1):
        raise InputError(
            f"{listing.root} has the COCO files {abridge(list(map(str, files)), 6)}. Keep one for "
            "each split, with train, val or test in its name or its folder's."
        )
    declared, records = {}, []
    for split, (file,) in by_split.items():
        content = read_annotations(str(listing.root / file))
        names = {category["id"]: category["name"] for category in content["categories"]}
        objects = grouped(content["annotations"], lambda annotation: annotation["image_id"])
        declared[split] = list(names.values())
        records += [
            ImageRecord(
                listing.image_named(image["file_name"], file),
                split,
                (image["width"], image["height"]),
                [
                    dict(each, name=names[each["category_id"]])
                    for each in objects.get(image["id"], ())
                ],
            )
            for image in content["images"]
        ]
    return declared.get("train") or next(iter(declared.values())), records


def _is_coco(path: Path) -> bool:
    """By its keys, so that a damaged file is reported and not passed over."""
    content = path.read_bytes()
    return b'"images"' in content and (b'"annotations"' in content or b'"categories"' in content)
