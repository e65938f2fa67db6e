"""Tells which format a folder's boxes have, and reads them."""

from ...errors import InputError
from . import coco, voc, yolo
from .listing import Listing, NoLayout
from .records import Folder, ImageRecord, Ledger, remembered

_FORMATS = {"COCO": coco, "Pascal VOC": voc, "YOLO": yolo}


@remembered
def read_boxes(listing: Listing) -> Folder:
    found = {name: files for name, reader in _FORMATS.items() if (files := reader.find(listing))}
    if not found:
        raise NoLayout(
            f"{listing.describe()}\nDetection needs a COCO file (.json), Pascal VOC files (.xml), "
            "or YOLO labels with a data.yaml or a classes.txt."
        )
    if len(found) > 1:
        formats = " and ".join(f"{name} ({files[0]})" for name, files in found.items())
        raise InputError(f"{listing.root} has labels in the formats {formats}. Keep one.")
    ((name, files),) = found.items()
    declared, records = _FORMATS[name].read(listing, files, ledger := Ledger())
    trained = [record for record in records if record.split in ("", "train")] or records
    used = {each["name"] for record in trained for each in record.objects}
    classes = [*declared, *sorted(used.difference(declared))]
    return Folder(listing, name, classes, records, ledger)


def class_ids(folder: Folder, records: list[ImageRecord]) -> dict[str, int]:
    """For the folder's classes, and then for any other that these records have."""
    names = sorted({each["name"] for record in records for each in record.objects})
    return {name: at for at, name in enumerate(dict.fromkeys([*folder.classes, *names]), start=1)}
