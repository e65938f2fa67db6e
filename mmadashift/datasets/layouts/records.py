"""What every layout is read into."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..coco_tidying import Objects, fit_box, refuse_fractions, say_dropped
from ..masks import MaskCode
from .listing import Listing, grouped, stem_path

_OTHER_PICTURES = (
    ".avif",
    ".cr2",
    ".dcm",
    ".dng",
    ".exr",
    ".gif",
    ".heic",
    ".heif",
    ".jp2",
    ".nef",
)


@dataclass
class ImageRecord:
    """One image with its labels. Paths are relative to the folder."""

    image: str
    split: str = ""
    # Width and height, where the labels state or need them.
    size: tuple[int, int] | None = None
    # As COCO's annotations, with `name` in place of the ids.
    objects: Objects = field(default_factory=list)
    # The mask, or the file that the objects come from.
    label_file: str = ""
    # The number of pixels with each of the mask's values.
    pixels: Counter[int] = field(default_factory=Counter)
    label: str = ""
    # It differs from that of any other record of the folder or the COCO file.
    id: Any = 0

    @property
    def kinds(self) -> set[str]:
        """Its classes, or its mask's values."""
        return {self.label, *(each["name"] for each in self.objects), *map(str, self.pixels)} - {""}

    @property
    def stem(self) -> str:
        return posixpath.basename(stem_path(self.image))


def fit_objects(records: list[ImageRecord], source: str) -> None:
    """Give boxes of other formats what COCO's have, and cut them to their images."""
    objects = [each for record in records for each in record.objects]
    for each in objects:
        # Rounding removes what YOLO's fractions add to a box.
        each.update(bbox=[round(value, 2) + 0.0 for value in each["bbox"]], area=0)
        each.setdefault("iscrowd", 0)
    refuse_fractions(objects, source)
    dropped = []
    for record in records:
        kept = [each for each in record.objects if record.size and fit_box(each, *record.size)]
        dropped += [record.label_file] * (len(record.objects) - len(kept))
        record.objects = kept
    say_dropped(dropped, source)


class Ledger:
    """Accounts for each image and each file of labels that a reader does not use."""

    def __init__(self) -> None:
        self.images: set[str] = set()
        self.labels: set[str] = set()
        # By file. Each completes "N images ..." or "N files of labels ...".
        self.reasons: dict[str, str] = {}
        # What was assumed.
        self.notes: list[str] = []

    def leave_out(self, files: Iterable[str], reason: str) -> None:
        """The first reason counts, and only for a file that ends up in no split."""
        self.reasons = dict.fromkeys(files, reason) | self.reasons


class Folder:
    """`splits` has those that the data gives. Data without any is all for training."""

    def __init__(
        self,
        listing: Listing,
        layout: str,
        classes: list[str],
        records: list[ImageRecord],
        ledger: Ledger,
        mask_code: MaskCode | None = None,
    ) -> None:
        self.root, self.layout, self.classes = listing.root, layout, classes
        self.ledger, self.mask_code = ledger, mask_code
        unread = listing.ending(*_OTHER_PICTURES)
        ledger.leave_out(unread, "have a format that we do not read")
        ledger.labels |= {each.label_file for each in records} - {""}
        ledger.images = {*listing.images, *unread, *(r.image for r in records)} - ledger.labels
        # So that the same images come in the same order from every format.
        records = sorted(records, key=lambda r: (r.label, r.stem, r.image.split("/")))
        self.splits: dict[str, list[ImageRecord]] = grouped(records, lambda each: each.split)
        self._require_one_way()
        self._part_validation()
        self.records = [each for split in self.splits.values() for each in split]
        for number, record in enumerate(self.records, start=1):
            record.id = number

    def _require_one_way(self) -> None:
        if "" in (splits := self.splits):
            if len(splits) > 1:
                raise InputError(
                    f"{self.root} has the splits {', '.join(filter(None, splits))}, and also "
                    f"labelled images outside them, such as {splits[''][0].image}. Move those "
                    "into one."
                )
            splits["train"] = splits.pop("")

    def _part_validation(self) -> None:
        """Take out of the validation the files that are listed for training too."""
        trained = {each.image: each for each in self.splits.get("train", ())}
        validated = self.splits.get("val", ())
        if not (shared := [each for each in validated if each.image in trained]):
            return
        if odd := [r.image for r in shared if _shapes(r) != _shapes(trained[r.image])]:
            raise InputError(
                f"{self.root} has {odd[0]} in both training and validation, with other labels in "
                "each. Perhaps the validation's own images are missing."
            )
        if len(shared) == len(trained) == len(validated):
            del self.splits["val"]
            self.ledger.notes.append(
                "The validation split is the training split, so it is not used."
            )
        elif len(shared) == len(validated):
            raise InputError(
                f"{self.root} lists every validation image for training too, so a score would "
                "mean nothing. Keep each image in one split."
            )
        else:
            self.splits["val"] = [each for each in validated if each.image not in trained]
            self.ledger.notes.append(
                f"{len(shared):,} images are listed for both training and validation, and count "
                "for training alone."
            )


def _shapes(record: ImageRecord) -> list[Any]:
    return sorted((each["name"], each["bbox"]) for each in record.objects)


def remembered(read: Callable[[Listing], Folder]) -> Callable[[str], Folder]:
    """Each split and metric asks for the same folder. It is read again only if it has changed."""
    last: dict[Path, tuple[Listing, int, Folder]] = {}

    def read_once(root: str) -> Folder:
        place = Path(root).expanduser().absolute()
        if place not in last or last[place][0].fingerprint() != last[place][1]:
            last.clear()
            folder = read(listing := Listing.of_export(place))
            last[place] = listing, listing.fingerprint(), folder
        return last[place][2]

    return read_once
