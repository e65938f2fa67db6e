"""Images and masks, paired by their stems."""

import re
from collections import Counter
from pathlib import Path

from ...errors import InputError, abridge
from ...progress import progress
from ..class_names import LabelMap, read_label_map
from ..image_files import opened
from ..masks import ColourMask, count_values, decide_code
from .listing import SPLIT_WORDS, Listing, NoLayout, grouped, split_of, words_of
from .records import Folder, ImageRecord, left_out, remembered, split_by_lists

_MASK_FOLDERS = (
    r"masks?|labels?|ann|annots?|annotations?|gt|gtfine|truth|semantic|seg|segmentation(class)?"
)
_MASK_ENDING = re.compile(r"[_. -](mask|label|gt|seg|segmentation|l)$", re.IGNORECASE)
_CLASS_LISTS = r"_?(classes|class_?(names|dict|list|map)|labels|label_?(map|colors|names)|id2label)"


@remembered
def read_mask_pairs(listing: Listing) -> Folder:
    notes: list[str] = []
    records = split_by_lists(listing, _pairs(listing, notes), notes)
    label_map = _label_map(listing)
    masks = sorted({listing.root / record.mask for record in records if record.mask})
    by_colour, found = _scan(masks, label_map)
    code = decide_code(found, label_map, by_colour)
    for record in records:
        record.pixels = found[listing.root / (record.mask or "")]
    if ignored := [
        value
        for value, name in code.names.items()
        if name is None and any(value in each for each in found.values())
    ]:
        shown = f"colour #{ignored[0]:06x}" if by_colour else f"value {ignored[0]}"
        notes.append(f"Pixels of the {shown} are ignored.")
    names = f"names from {Path(label_map.source).name}" if label_map else "no class list"
    layout = f"images and {'colour' if by_colour else 'index'} masks, with {names}"
    return Folder(listing.root, layout, code.classes, records, notes, code)


def _pairs(listing: Listing, notes: list[str]) -> list[ImageRecord]:
    # Pascal VOC's masks of instances lie beside those of classes.
    files = [file for file in listing.images if "SegmentationObject" not in file.parts]
    stems = {(file.parent, file.stem) for file in files}
    masks = [
        file
        for file in files
        if any(map(_is_mask_folder, file.parent.parts))
        or (
            _MASK_ENDING.search(file.stem)
            and (file.parent, _MASK_ENDING.sub("", file.stem)) in stems
        )
    ]
    unmasked = sorted(set(files) - set(masks))
    images = grouped(unmasked, lambda file: (_split_of(file), file.stem))
    if not masks or not images:
        raise NoLayout(
            f"{listing.describe()}\nSegmentation needs images, and masks with the same stems in a "
            "folder such as masks/, labels/ or annotations/, or beside them as NAME_mask.png."
        )
    # Scenes or patients may each number their images from 1.
    images |= grouped(unmasked, lambda file: (_split_of(file), file.stem, _scene_of(file)))
    paired: dict[Path, Path] = {}
    for mask in masks:
        keys = [(_split_of(mask), stem) for stem in (mask.stem, _MASK_ENDING.sub("", mask.stem))]
        in_scene = [(*key, _scene_of(mask)) for key in keys]
        found: list[Path] = next(filter(None, map(images.get, [*in_scene, *keys])), [])
        if len(found) != 1:
            fits = (
                f"may be for any of {abridge(list(map(str, found)))}" if found else "has no image"
            )
            raise InputError(f"The mask {listing.root / mask} {fits}. Each needs one of its stem.")
        if paired.setdefault(found[0], mask) != mask:
            raise InputError(
                f"{listing.root / found[0]} has two masks, {paired[found[0]]} and {mask}. Keep one."
            )
    notes += left_out(set(files) - {*paired, *masks}, "images have no mask")
    return [ImageRecord(image, _split_of(image), mask=mask) for image, mask in paired.items()]


def _is_mask_folder(name: str) -> bool:
    """As masks, train_labels or SegNet's valannot."""
    words = words_of(name)
    pattern = f"({'|'.join(SPLIT_WORDS)})?({_MASK_FOLDERS})"
    return (
        bool(words)
        and any(re.fullmatch(pattern, w) for w in words)
        and not {"images", "img", "dataset", "data"} & {*words}
    )


def _split_of(file: Path) -> str:
    return split_of(Path(*(re.sub(f"({_MASK_FOLDERS})$", "", part) for part in file.parent.parts)))


def _scene_of(file: Path) -> tuple[str, ...]:
    parts = (part for part in file.parent.parts if not _is_mask_folder(part))
    return tuple(part for part in parts if not re.search("ima?g", part, re.IGNORECASE))


def _label_map(listing: Listing) -> LabelMap | None:
    files = listing.ending(".txt", ".csv", ".json", ".names")
    named = (f for f in files if re.fullmatch(_CLASS_LISTS, f.stem, re.IGNORECASE))
    maps = [read_label_map(listing.root / file) for file in named]
    if len({tuple(each.names.values()) for each in maps}) > 1:
        sources = abridge([each.source for each in maps])
        raise InputError(f"The class lists {sources} differ. Keep one.")
    return max(maps, key=lambda each: each.has_colours, default=None)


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
