"""Settles which of a folder's images a run trains on, and which it scores."""

import hashlib
import os
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import InputError
from .earlier_runs import HELD_OUT_FILE, EarlierRun, earlier_run
from .fingerprints import identical_groups
from .layouts.listing import grouped
from .layouts.records import Folder, ImageRecord
from .layouts.split_names import split_mentioned

_HELD_OUT_SHARE = 0.2
Records = list[ImageRecord]


class Splits(NamedTuple):
    folder: Folder
    records: dict[str, Records]
    # How the validation split came about, unless the data gave it.
    note: str = ""

    def of(self, split: str) -> Records:
        if not self.records.get(split):
            held = ", ".join(name for name, records in self.records.items() if records)
            raise InputError(f"{self.folder.root} has no {split} split. It has {held}.")
        return self.records[split]


def settle_splits(folder: Folder, held_out: str | None, only_scores: bool) -> Splits:
    """`held_out` is the checkpoint of the run that is resumed or scored, or its list of images."""
    given, earlier = folder.splits, earlier_run(held_out) if held_out else None
    if "val" in given and (only_scores or not earlier):
        return Splits(folder, given)
    if earlier and (own := _held_out_by(earlier, folder, only_scores)):
        return _holding_out(
            folder, own, f"The checkpoint's run held out {len(own):,} of the images."
        )
    if "val" in given:
        return Splits(folder, given)
    # A checkpoint of an old release, away from its list, cannot tell its own folder from another.
    if earlier and only_scores and (earlier.held_out_names or not earlier.is_old):
        note = (
            "The data has no validation split, so every image that is new to the model is scored."
        )
        return Splits(folder, dict(given, train=[], val=folder.records), note)
    if earlier and earlier.is_old and (own := _as_old_releases(folder)):
        return _holding_out(folder, own, "The split is the one that the checkpoint's release made.")
    if "train" not in given:
        return Splits(folder, given)
    own = _draw(folder)
    note = (
        f"The data has no validation split, so {len(own):,} images are held out by a fixed rule. "
        f"Training lists them in its work folder, in {HELD_OUT_FILE}."
    )
    return _holding_out(folder, own, note)


def _holding_out(folder: Folder, images: set[str], note: str) -> Splits:
    given = folder.splits
    by_image = {each.image: each for each in reversed(folder.records) if each.image in images}
    validated = [each for each in folder.records if by_image.get(each.image) is each]
    trained = [each for each in given.get("train", ()) if each.image not in images]
    return Splits(folder, dict(given, train=trained, val=validated), note)


def _held_out_by(earlier: EarlierRun, folder: Folder, only_scores: bool) -> set[str]:
    """Empty unless this is the folder of that run."""
    images = {str(folder.root / each.image): each.image for each in folder.records}
    found = {images[path] for path in earlier.held_out.copies_among(list(images))}
    named = earlier.held_out_names & set(images.values())
    if earlier.keeps_copies and not only_scores and named:
        return set(named)
    # Other data may have the same names. A resumed run's is the same, though perhaps saved anew.
    if earlier.is_old or not only_scores:
        return found | named
    return found if 2 * len(found) >= len(earlier.held_out.prints) else set()


def _as_old_releases(folder: Folder) -> set[str]:
    """Up to 0.4.0 a word at any depth gave a split, and the test split served for a missing one."""
    if tested := folder.splits.get("test"):
        return {each.image for each in tested}
    splits = {
        r.image: split_mentioned(r.image.rpartition("/")[0]) for r in folder.records if not r.label
    }
    by_split = grouped(splits, splits.get)
    return set() if "" in by_split else set(by_split.get("val") or by_split.get("test") or ())


@lru_cache(maxsize=1)
def _draw(folder: Folder) -> set[str]:
    """A fifth of each class, by a hash of the names, so that every seed gets the same split."""
    records = folder.splits["train"]
    originals = _originals(folder, records)
    order = sorted(originals, key=lambda key: hashlib.sha256(os.fsencode(key[1])).digest())
    spread = Counter(kind for copies in originals.values() for kind in copies[0].kinds)

    def rarest(key: Any) -> Any:
        return min(originals[key][0].kinds, key=lambda kind: (spread[kind], kind), default="")

    groups = [keys for keys in grouped(order, rarest).values() if len(keys) > 1]
    if not groups and (records[0].label or len(order) < 2):
        raise InputError(
            f"{folder.root} has no validation split, and too few different images to make one."
        )
    counts = ((keys, max(round(_HELD_OUT_SHARE * len(keys)), 1)) for keys in groups or [order])
    return {r.image for keys, count in counts for key in keys[:count] for r in originals[key]}


def _originals(folder: Folder, records: Records) -> dict[tuple[str, str], Records]:
    """The images that must stay on one side, by a class and a name."""
    # Roboflow names an image's augmented copies NAME.rf.HASH.
    keys = {each.image: (each.label, each.stem.partition(".rf.")[0]) for each in records}
    if len(set(keys.values())) == 1:  # Each scene has a folder, and one name for its image.
        keys = {image: ("", image) for image in keys}
    leaders: dict[Any, Any] = {}

    def leader(key: Any) -> Any:
        while key in leaders:
            leaders[key], key = leaders.get(leaders[key], leaders[key]), leaders[key]
        return key

    paths = {str(folder.root / image): key for image, key in keys.items()}
    for same in identical_groups(list(paths)):
        first, *others = sorted({leader(paths[path]) for path in same})
        leaders.update(dict.fromkeys(others, first))
    return grouped(records, lambda record: leader(keys[record.image]))
