"""YOLO: a text file for each image, and a data.yaml with the classes and the splits."""

import re
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError, abridge
from ...progress import progress
from ..class_names import tidy_names
from ..image_files import displayed_size
from ..text_files import as_number, read_lines, read_text
from .listing import SPLIT_WORDS, Listing, split_of
from .records import ImageRecord, left_out

# Labelling tools overshoot the image by rounding, or by a few pixels.
_LARGEST_FRACTION = 1.5


def find(listing: Listing) -> list[Path]:
    files = listing.ending(".yaml", ".yml")
    key = re.compile(r"""(^|[{,]\s*)["']?names["']?\s*:""", re.MULTILINE)
    found = [file for file in files if key.search(read_text(listing.root / file))]
    # Label Studio writes the names alone.
    has_labels = any("labels" in file.parts for file in listing.ending(".txt"))
    return (
        found or [file for file in listing.files if has_labels and file.name == "classes.txt"][:1]
    )


def read(
    listing: Listing, files: list[Path], notes: list[str]
) -> tuple[list[str], list[ImageRecord]]:
    if len(files) > 1:
        raise InputError(
            f"{listing.root} has the files {abridge(list(map(str, files)))}. Keep one."
        )
    source = listing.root / files[0]
    settings = dict(names=read_lines(source)) if source.suffix == ".txt" else _read_yaml(source)
    names = _names(settings, source)
    entries = {
        SPLIT_WORDS[k]: v
        for k, v in settings.items()
        if k in SPLIT_WORDS and v and v not in ("null", "~")
    }
    images = [
        (image, split)
        for split, entry in entries.items()
        for place in (entry if isinstance(entry, list) else [entry])
        for image in _images_at(str(place), split, listing, files[0])
    ] or [(image, split_of(image.parent)) for image in listing.images]
    texts, records, unlabelled = set(listing.ending(".txt")), [], 0
    used = set()
    for image, split in progress(images, "Reading labels"):
        size = displayed_size(listing.root / image)[0]
        labels = next((file for file in _label_files(image) if file in texts), None)
        objects = _objects(listing.root / labels, names, size) if labels else []
        records.append(ImageRecord(image, split, size, objects))
        unlabelled += labels is None
        used.add(labels)
    if unlabelled:
        notes.append(
            f"{unlabelled:,} images have no file of labels, and count as having no objects."
        )
    spare = (f for f in texts - used if "labels" in f.parts and f.name != "classes.txt")
    notes += left_out(spare, "files of labels have no image")
    return list(names.values()), records


def _read_yaml(path: Path) -> dict[str, Any]:
    """All values come as text, so `no` and `007` stay names, and no tag builds an object."""
    text = read_text(path)
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)):
            raise InputError(
                f"{path} has aliases (*NAME), which can expand without bound. Write them out."
            )
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return settings if isinstance(settings, dict) else {}


def _names(settings: dict[str, Any], source: Path) -> dict[int, str]:
    names = settings.get("names")
    pairs = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(pairs, dict) or not all(
        str(k).isdecimal() and isinstance(v, str) for k, v in pairs.items()
    ):
        raise InputError(f"{source}: names must be a list, or a map from indices to names.")
    if str(settings.get("nc", len(pairs))) != str(len(pairs)):
        raise InputError(f"{source} has nc: {settings['nc']}, but {len(pairs)} names.")
    return dict(zip(map(int, pairs), tidy_names(pairs.values(), source), strict=True))


def _images_at(place: str, split: str, listing: Listing, source: Path) -> list[Path]:
    """Paths are often those of another machine, so the longest end that exists here counts."""
    parts = [part for part in re.split(r"[/\\]", place) if part not in ("", ".", "..")]
    for start in range(max(len(parts), 1)):
        for base in (source.parent, Path()):
            path = base.joinpath(*parts[start:])
            if (listing.root / path).is_file():
                return [listing.image_named(line, path) for line in read_lines(listing.root / path)]
            found = [
                image for image in listing.images if image.parts[: len(path.parts)] == path.parts
            ]
            # A shortened path must not take in the other splits.
            if found and (not start or all(split_of(i.parent) in ("", split) for i in found)):
                return found
    # Roboflow lists a test split even where it has written none.
    if split == "train":
        raise InputError(f"{listing.root / source} has train: {place}, where there is no image.")
    return []


def _label_files(image: Path) -> list[Path]:
    beside = image.with_suffix(".txt")
    return [Path(re.sub(r"(.*/|^)images/", r"\1labels/", beside.as_posix(), count=1)), beside]


def _objects(path: Path, names: dict[int, str], size: tuple[int, int]) -> list[dict[str, Any]]:
    objects = []
    for line in read_lines(path):
        try:
            index, *values = map(as_number, line.split())
        except ValueError as error:
            raise InputError(f"{path}: {line!r} is not a row of numbers.") from error
        if index not in names:
            raise InputError(
                f"{path}: {line!r} has a class that is not among the {len(names)} names."
            )
        if len(values) != 4 and (len(values) < 6 or len(values) % 2):
            raise InputError(
                f"{path}: {line!r} is not a class with a centre and a size, or with an outline."
            )
        if max(values) > _LARGEST_FRACTION:
            raise InputError(
                f"{path}: {line!r} is in pixels. YOLO has fractions of the image's sides."
            )
        pixels = [value * size[place % 2] for place, value in enumerate(values)]
        if len(values) == 4:
            x, y, width, height = pixels
            shape: dict[str, Any] = dict(bbox=[x - width / 2, y - height / 2, width, height])
        else:
            xs, ys = pixels[::2], pixels[1::2]
            shape = dict(
                bbox=[min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)], segmentation=[pixels]
            )
        objects.append(dict(shape, name=names[int(index)]))
    return objects
