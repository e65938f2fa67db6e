"""A folder of images for each class."""

from mmengine.fileio import list_dir_or_file

from ...errors import InputError, abridge
from ..image_files import is_hidden
from .listing import SPLIT_WORDS, Listing, NoLayout, shared_start
from .records import Folder, ImageRecord, left_out, remembered

_NOT_CLASSES = {"images", "jpegimages", "masks", "labels", "annotations"}


@remembered
def read_class_folders(listing: Listing) -> Folder:
    # Other files may lie beside one folder that has all the images.
    outer = shared_start(image.parent.parts for image in listing.images)
    depth = next((i for i, name in enumerate(outer) if name.lower() in SPLIT_WORDS), len(outer))
    inside = {image: image.parent.parts[depth:] for image in listing.images}
    tops = {parts[0] for parts in inside.values() if parts}
    splits = {top for top in tops if top.lower() in SPLIT_WORDS}
    # Beside bus/ and car/, a train/ with no folders of its own is a class.
    if splits == {"train"} != tops and all(len(parts) < 2 for parts in inside.values()):
        splits = set()
    if splits and tops - splits:
        raise InputError(
            f"{listing.root} has the splits {', '.join(sorted(splits))}, and beside them "
            f"{abridge(sorted(tops - splits))}, which may be classes. Move those into a split "
            "or away."
        )
    level = len(splits) > 0
    records = [
        ImageRecord(
            image, SPLIT_WORDS[parts[0].lower()] if splits else "", label=parts[level].strip()
        )
        for image, parts in inside.items()
        if len(parts) > level
    ]
    labels = {record.label for record in records}
    if len(labels) < 2 or _NOT_CLASSES & {label.lower() for label in labels}:
        raise NoLayout(
            f"{listing.describe()}\nClassification needs a folder of images for each of two or "
            "more "
            "classes, directly or under train/ and val/."
        )
    notes = left_out(
        inside.keys() - {record.image for record in records}, "images are in no class folder"
    )
    others = (
        file for file in listing.files if file not in inside and len(file.parts) > depth + level + 1
    )
    notes += left_out(others, "files are not images")
    classes = sorted(
        {record.label for record in records if record.split in ("", "train")} or labels
    )
    return Folder(listing.root, "class folders", classes, records, notes)


def class_folders(parent: str) -> list[str]:
    return sorted(name for name in list_dir_or_file(parent, list_file=False) if not is_hidden(name))
