"""Tells which format a folder's boxes have, and reads them."""

from collections.abc import Sequence

from ...errors import InputError
from ..coco_tidying import Annotations, tidy
from ..image_files import displayed_size
from . import coco, voc, yolo
from .listing import Listing, NoLayout
from .records import Folder, ImageRecord, left_out, remembered

_FORMATS = {"COCO": coco, "Pascal VOC": voc, "YOLO": yolo}


@remembered
def read_boxes(listing: Listing) -> Folder:
    found = {name: files for name, reader in _FORMATS.items() if (files := reader.find(listing))}
    if not found:
        raise NoLayout(
            f"{listing.describe()}\nDetection needs a COCO file (.json), Pascal VOC files (.xml), "
            "or YOLO labels with a data.yaml."
        )
    if len(found) > 1:
        formats = " and ".join(f"{name} ({files[0]})" for name, files in found.items())
        raise InputError(f"{listing.root} has labels in the formats {formats}. Keep one.")
    ((name, files),) = found.items()
    notes: list[str] = []
    declared, records = _FORMATS[name].read(listing, files, notes)
    notes += left_out(set(listing.images) - {r.image for r in records}, "images have no labels")
    trained = [record for record in records if record.split in ("", "train")] or records
    used = {each["name"] for record in trained for each in record.objects}
    # By name, since the formats have no order in common.
    return Folder(listing.root, name, sorted({*declared, *used}), records, notes)


def as_coco(folder: Folder, records: Sequence[ImageRecord]) -> Annotations:
    names = {each["name"] for record in records for each in record.objects}
    ids = {name: index for index, name in enumerate(sorted({*folder.classes, *names}), start=1)}
    content: Annotations = dict(images=[], annotations=[])
    content["categories"] = [dict(id=index, name=name) for name, index in ids.items()]
    for index, record in enumerate(records, start=1):
        path = folder.root / record.image
        width, height = record.size or displayed_size(path)[0]
        content["images"].append(dict(id=index, file_name=str(path), width=width, height=height))
        content["annotations"] += [
            # Rounding removes what YOLO's fractions add to a box.
            dict(
                each,
                id=record.image.name,
                image_id=index,
                category_id=ids[each["name"]],
                bbox=[round(float(v), 2) for v in each["bbox"]],
            )
            for each in record.objects
        ]
    tidy(content, str(folder.root))
    return content
