"""Images and masks, paired by their paths."""

import posixpath
import re
from collections import Counter
from functools import lru_cache
from pathlib import Path

from ...progress import progress
from ..class_names import LabelMap
from ..image_files import opened
from ..masks import ColourMask, count_values, decide_code
from .class_lists import label_map_in
from .finding import one_each, partners
from .listing import Listing, NoLayout, stem_path
from .lists import with_splits
from .records import Folder, ImageRecord, Ledger, remembered
from .split_names import MASK_WORDS, words_of

_MASK_ENDING = re.compile(r"[_. -](mask|label|gt|seg|segmentation|l)(?=\.\w+$)", re.IGNORECASE)
_MASK_WORD = re.compile(rf"(train|val|valid|test)?({MASK_WORDS})")
# Pascal VOC's masks of instances, and labelme's previews. Its older releases add PNG to a name.
_OTHER_PICTURES = re.compile(
    r"(^|/)(SegmentationObject\w*|SegmentationClass(?!PNG/)\w+|\w*Visualization)/"
)


@remembered
def read_mask_pairs(listing: Listing) -> Folder:
    ledger = Ledger()
    records, unlabelled = _pairs(listing, ledger)
    records = with_splits(listing, records, unlabelled, "Segmentation", ledger)
    label_map = label_map_in(listing)
    by_colour, found = _scan(sorted({listing.root / r.label_file for r in records}), label_map)
    present = set().union(*found.values())
    if label_map:
        last = len(label_map.names) - 1 if label_map.has_colours and not by_colour else None
        label_map = label_map.without_total(lambda value, _: (last or value) in present)
    code = decide_code(found, label_map, by_colour)
    for record in records:
        record.pixels = found[listing.root / record.label_file]
    if ignored := [
        value for value, name in code.names.items() if name is None and value in present
    ]:
        shown = f"colour #{ignored[0]:06x}" if by_colour else f"value {ignored[0]}"
        ledger.notes.append(f"Pixels of the {shown} are ignored.")
    names = f"names from {Path(label_map.source).name}" if label_map else "no class list"
    layout = f"images and {'colour' if by_colour else 'index'} masks, with {names}"
    return Folder(listing, layout, code.classes, records, ledger, code)


def _pairs(listing: Listing, ledger: Ledger) -> tuple[list[ImageRecord], list[str]]:
    """Also returns the images that have no mask."""
    ledger.leave_out(filter(_OTHER_PICTURES.search, listing.images), "are previews or other masks")
    files = [each for each in listing.images if not _OTHER_PICTURES.search(each)]
    # A folder around everything may have any name.
    outer = len(posixpath.commonprefix([each.split("/")[:-1] for each in files]))
    stems = set(map(stem_path, files))
    masks = {
        file
        for file in files
        if any(map(_is_mask_folder, file.split("/")[outer:-1]))
        or (_MASK_ENDING.search(file) and stem_path(_MASK_ENDING.sub("", file)) in stems)
    }
    images = [file for file in files if file not in masks]
    if not masks or not images:
        raise NoLayout(
            f"{listing.describe()}\nSegmentation needs images, and masks with the same stems in a "
            "folder such as masks/, labels/ or annotations/, or beside them as NAME_mask.png."
        )
    # NAME_mask.png is the mask of NAME.jpg, unless an image has that whole name.
    names = {posixpath.basename(stem_path(each)) for each in images}
    plain = {
        mask: mask if posixpath.basename(stem_path(mask)) in names else _MASK_ENDING.sub("", mask)
        for mask in sorted(masks)
    }
    found = partners(list(dict.fromkeys(plain.values())), images)
    paired = one_each(listing, {mask: found.get(name, []) for mask, name in plain.items()}, "mask")
    ledger.labels |= masks
    unlabelled = [each for each in images if each not in paired]
    ledger.leave_out(unlabelled, "have no mask")
    return [ImageRecord(image, label_file=mask) for image, mask in paired.items()], unlabelled


@lru_cache(maxsize=4096)
def _is_mask_folder(name: str) -> bool:
    """As masks, train_labels or SegNet's valannot."""
    words = words_of(name)
    has_word = any(map(_MASK_WORD.fullmatch, words))
    return has_word and {"images", "img", "dataset", "data"}.isdisjoint(words)


def _scan(masks: list[Path], label_map: LabelMap | None) -> tuple[bool, dict[Path, Counter[int]]]:
    """Whether the masks go by colour, and the values in each."""

    def count(by_colour: bool) -> dict[Path, Counter[int]]:
        return {mask: count_values(mask, by_colour) for mask in progress(masks, "Reading masks")}

    with opened(masks[0]) as first:
        # A palette's indices are the tool's own where a label map gives the colours.
        if first.mode == "P" and label_map and label_map.has_colours:
            return True, count(True)
    try:
        found = count(False)
    except ColourMask:
        return True, count(True)
    greys = {0x010101 * value for each in found.values() for value in each}
    if label_map and label_map.has_colours and greys <= label_map.names.keys():
        return True, count(True)
    return False, found
