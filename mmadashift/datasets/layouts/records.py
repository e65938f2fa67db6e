"""What every layout is read into, and its splits."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...errors import InputError, abridge
from ..masks import MaskCode
from ..text_files import read_lines
from .listing import SPLIT_WORDS, Listing, grouped, split_of

_HELD_OUT_SHARE = 0.2


@dataclass
class ImageRecord:
    """One image with its labels. Paths are relative to the folder."""

    image: Path
    split: str = ""
    # Width and height, where the labels state or need them.
    size: tuple[int, int] | None = None
    # As COCO's annotations, with `name` in place of the ids.
    objects: list[dict[str, Any]] = field(default_factory=list)
    mask: Path | None = None
    # The number of pixels with each of the mask's values.
    pixels: Counter[int] = field(default_factory=Counter)
    label: str = ""

    @property
    def kinds(self) -> set[str]:
        """Its classes, or its mask's values."""
        return {self.label, *(each["name"] for each in self.objects), *map(str, self.pixels)} - {""}


@dataclass
class Folder:
    root: Path
    layout: str
    classes: list[str]
    records: list[ImageRecord]
    # What was left out or assumed.
    notes: list[str] = field(default_factory=list)
    mask_code: MaskCode | None = None

    def __post_init__(self) -> None:
        # So that the same images come in the same order from every format.
        self.records.sort(key=lambda record: (record.label, record.image.stem, record.image))
        self.splits: dict[str, list[ImageRecord]] = grouped(
            self.records, lambda record: record.split
        )
        self._settle_splits()

    @property
    def has_validation(self) -> bool:
        return "val" in self.splits

    def select(self, split: str, held_out: str | None = None) -> list[ImageRecord]:
        """`held_out` is the file of the validation images that an earlier run chose."""
        if split == "test" or self.has_validation:
            if split not in self.splits:
                raise InputError(
                    f"{self.root} has no {split} split. It has {', '.join(self.splits)}."
                )
            return self.splits[split]
        records = self.splits["train"]
        saved = set(read_lines(held_out) if held_out else ())
        chosen = {r.image for r in records if r.image.as_posix() in saved} or self._draw(records)
        return [record for record in records if (record.image in chosen) == (split == "val")]

    def _draw(self, records: list[ImageRecord]) -> set[Path]:
        """A fifth of each class, by a hash of the names, so that every seed gets the same split."""
        # Roboflow names an image's augmented copies NAME.rf.HASH. They must stay together.
        originals = grouped(records, lambda r: (r.label, r.image.stem.partition(".rf.")[0]))
        if len(originals) == 1:  # Each scene has a folder, and one name for its image.
            originals = grouped(records, lambda record: ("", record.image.as_posix()))
        order = sorted(originals, key=lambda key: hashlib.sha256(os.fsencode(key[1])).digest())
        spread = Counter(kind for copies in originals.values() for kind in copies[0].kinds)

        def rarest(key: Any) -> Any:
            return min(originals[key][0].kinds, key=lambda kind: (spread[kind], kind), default="")

        groups = [keys for keys in grouped(order, rarest).values() if len(keys) > 1]
        if not groups and (records[0].label or len(order) < 2):
            raise InputError(
                f"{self.root} has no validation split, and too few images to make one."
            )
        counts = ((keys, max(round(_HELD_OUT_SHARE * len(keys)), 1)) for keys in groups or [order])
        return {r.image for keys, count in counts for key in keys[:count] for r in originals[key]}

    def _settle_splits(self) -> None:
        splits = self.splits
        if "" in splits:
            if len(splits) > 1:
                raise InputError(
                    f"{self.root} has the splits {', '.join(filter(None, splits))}, and also "
                    f"labelled images outside them, such as {splits[''][0].image}. Move those "
                    "into one."
                )
            splits["train"] = splits.pop("")
        if "test" in splits and "val" not in splits:
            splits["val"] = splits["test"]
            self.notes.append("There is no validation split, so the test split serves as one.")
        elif "test" in splits:
            self.notes.append(
                f"{len(splits['test']):,} test images are left for `test --split test`."
            )
        trained, validated = ({r.image for r in splits.get(s, ())} for s in ("train", "val"))
        if trained == validated:
            del splits["val"]
            self.notes.append("The validation split is the training split, so it is not used.")
        elif shared := sorted(map(str, trained & validated)):
            raise InputError(
                f"{self.root} has {abridge(shared)} in both training and validation, "
                "which would raise the score. Keep each image in one split."
            )


def split_by_lists(
    listing: Listing, records: list[ImageRecord], notes: list[str]
) -> list[ImageRecord]:
    """Apply lists of stems such as train.txt and val.txt, unless the folders tell the splits."""
    lists = [file for file in listing.ending(".txt") if file.stem.lower() in SPLIT_WORDS]
    # Pascal VOC has lists for each of its tasks.
    wanted = "Segmentation" if records[0].mask else "Main"
    lists = [file for file in lists if file.parent.name == wanted] or lists
    if not lists or any(record.split for record in records):
        return records
    by_stem, listed = grouped(records, lambda record: record.image.stem), []
    for split, files in grouped(lists, split_of).items():
        if len(files) > 1:
            raise InputError(
                f"{listing.root} has several {split} lists: {abridge(list(map(str, files)))}"
            )
        for line in dict.fromkeys(read_lines(listing.root / files[0])):
            names = (re.split(r"[/\\]", text)[-1] for text in (line, line.split()[0]))
            stems = [stem for name in names for stem in (name, Path(name).stem)]
            if not (found := next(filter(None, map(by_stem.get, stems)), None)):
                raise InputError(
                    f"{listing.root / files[0]} lists {line!r}, which has no image with labels."
                )
            listed += [replace(record, split=split) for record in found]
    if left := len(records) - len({record.image for record in listed}):
        notes.append(f"{left:,} labelled images are in no list of a split, and are left out.")
    return listed


def left_out(files: Iterable[Path], reason: str) -> list[str]:
    """A note on these files, if there are any."""
    names = sorted(map(str, files))
    return [f"{len(names):,} {reason} and are left out: {abridge(names)}."] if names else []


def remembered(read: Callable[[Listing], Folder]) -> Callable[[str], Folder]:
    """Each split and metric asks for the same folder. It is read again only if it has changed."""
    last: dict[int, Folder] = {}

    def read_once(root: str) -> Folder:
        listing = Listing(Path(root).expanduser().absolute())
        if (key := listing.fingerprint()) not in last:
            last.clear()
            last[key] = read(listing)
        return last[key]

    return read_once
