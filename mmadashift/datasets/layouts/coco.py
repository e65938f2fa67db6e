"""COCO files, with their images where COCO, CVAT, Roboflow, Label Studio or labelme put them."""

import posixpath
from operator import itemgetter
from pathlib import Path

from ...errors import InputError, abridge
from ..coco_annotations import read_annotations
from ..coco_tidying import Annotations
from .finding import locate
from .listing import Listing, grouped, stem_path
from .records import ImageRecord, Ledger
from .split_names import split_mentioned, split_named, splits_by_folder


def find(listing: Listing) -> list[str]:
    files = listing.ending(".json")
    # COCO's own folder also has captions and key points.
    files = [file for file in files if posixpath.basename(file).startswith("instances_")] or files
    return [file for file in files if _is_coco(listing.root / file)]


def read(listing: Listing, files: list[str], ledger: Ledger) -> tuple[list[str], list[ImageRecord]]:
    """Returns the classes that the training file declares, by their ids, and the records."""
    declared, records = {}, []
    for file, split in zip(files, _splits_of(listing, files), strict=True):
        content = read_annotations(str(listing.root / file))
        declared[split], own = [each["name"] for each in content["categories"]], records_of(content)
        images = locate(listing, file, [each.image for each in own], _roots(file), split)
        if len(set(images)) < len(images):
            twice = next(image for image, all_of in grouped(images, str).items() if len(all_of) > 1)
            raise InputError(f"{listing.root / file} lists {twice} twice. Keep one entry for it.")
        for record, image in zip(own, images, strict=True):
            record.image, record.split, record.label_file = image, split, file
        records += own
    ledger.leave_out(listing.images, "are in no COCO file")
    return declared.get("train") or next(iter(declared.values())), records


def records_of(content: Annotations) -> list[ImageRecord]:
    """Their images are as the file names them."""
    names = {category["id"]: category["name"] for category in content["categories"]}
    for annotation in content["annotations"]:
        annotation["name"] = names[annotation["category_id"]]
    objects = grouped(content["annotations"], itemgetter("image_id"))
    return [
        ImageRecord(
            image["file_name"],
            size=(image["width"], image["height"]),
            objects=objects.get(image["id"], []),
            id=image["id"],
        )
        for image in content["images"]
    ]


def _splits_of(listing: Listing, files: list[str]) -> list[str]:
    """By the files' folders, or else by their names."""
    named = split_named if len(files) == 1 else split_mentioned
    for splits in (
        splits_by_folder(files),
        [named(posixpath.basename(stem_path(f))) for f in files],
    ):
        if all(splits) and len(set(splits)) == len(files):
            return splits
    if len(files) > 1:
        raise InputError(
            f"{listing.root} has the COCO files {abridge(files, 6)}. Keep one for each split, "
            "with train, val or test in its name or its folder's."
        )
    return [""]


def _roots(file: str) -> list[str]:
    folder, subset = posixpath.dirname(file), posixpath.basename(stem_path(file))
    subset = subset.removeprefix("instances_")
    base = (
        posixpath.dirname(folder) if posixpath.basename(folder).lower() == "annotations" else folder
    )
    # Those of CVAT and of COCO itself come first, since only they differ between the splits.
    own = (f"images/{subset}", subset, "", "images", "data", "JPEGImages")
    return [*(posixpath.join(base, each) for each in own), folder, ""]


def _is_coco(path: Path) -> bool:
    """By its keys, so that a damaged file is reported and not passed over."""
    content = path.read_bytes()
    return b'"images"' in content and (b'"annotations"' in content or b'"categories"' in content)
