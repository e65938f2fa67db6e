"""Reads a COCO-format file as labelling tools really write it, and refuses what is ambiguous."""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from mmengine.fileio import get
from mmengine.logging import print_log

from ..errors import InputError, abridge, suggest

Annotations = dict[str, Any]
BackendArgs = dict[str, Any] | None

# COCO's training file takes seconds to parse, so what was read for its classes waits here.
_read_ahead: dict[str, Annotations] = {}


def category_names(path: str, backend_args: BackendArgs = None) -> list[str]:
    """In the order of their ids."""
    _read_ahead.clear()
    content = _read_ahead[path] = read_annotations(path, backend_args)
    return [category["name"] for category in content["categories"]]


def read_annotations(path: str, backend_args: BackendArgs = None) -> Annotations:
    """Return the file's content in the form that pycocotools relies on."""
    if path in _read_ahead:
        return _read_ahead.pop(path)
    print_log(f"Reading {path}", "current")
    try:
        content = json.loads(get(path, backend_args=backend_args))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON in UTF-8: {error}") from error
    try:
        _tidy(content, path)
    except KeyError as error:
        raise InputError(f"{path} is not in COCO's format: an entry lacks {error}.") from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path} is not in COCO's format: {error}") from error
    return content


def _tidy(content: Annotations, path: str) -> None:
    images, categories = content["images"], content["categories"]
    if not images or not categories:
        raise InputError(f"{path} lists no {'categories' if images else 'images'}.")
    content.setdefault("info", {})
    categories.sort(key=lambda category: category["id"])
    for category in categories:
        category["name"] = "" if category["name"] is None else str(category["name"]).strip()
        if not category["name"]:
            raise InputError(f"{path}: the category with id {category['id']} has no name.")
    for image in images:
        image["file_name"] = image["file_name"].strip()
    _require_unique((image["id"] for image in images), "image id", path)
    _require_unique((category["id"] for category in categories), "category id", path)
    _require_unique((category["name"] for category in categories), "category name", path)

    sizes = {image["id"]: (image["width"], image["height"]) for image in images}
    known_categories = {category["id"] for category in categories}
    kept: list[dict[str, Any]] = []
    dropped: list[dict[str, Any]] = []
    for annotation in content.get("annotations", []):
        for field, known in (("image_id", sizes), ("category_id", known_categories)):
            if annotation[field] not in known:
                raise InputError(
                    f"{path}: annotation {annotation.get('id')} has {field} "
                    f"{annotation[field]!r}, which the file does not list."
                )
        is_visible = _fit_box(annotation, *sizes[annotation["image_id"]], path)
        (kept if is_visible else dropped).append(annotation)
    if dropped:
        ids = abridge([str(annotation.get("id")) for annotation in dropped])
        message = f"{path}: left out {len(dropped)} boxes that are empty or outside their image"
        print_log(f"{message} (annotations {ids}).", "current", logging.WARNING)
    # pycocotools needs unique ids, and takes a match with id 0 for a miss.
    for number, annotation in enumerate(kept, start=1):
        annotation["id"] = number
    content["annotations"] = kept


def _fit_box(annotation: dict[str, Any], width: float, height: float, path: str) -> bool:
    """Cut a box to its image, and return whether anything is left."""
    box = annotation["bbox"]
    is_numeric = all(isinstance(value, int | float) for value in box)
    if len(box) != 4 or not is_numeric or not math.isfinite(sum(box)):
        raise InputError(
            f"{path}: annotation {annotation.get('id')} has the box {box}, "
            "which is not four numbers: x, y, width, height."
        )
    x, y, w, h = box
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + w, width), min(y + h, height)
    # COCO's own boxes overshoot by rounding, and must score as they do elsewhere.
    if (right - left) < w - 1 or (bottom - top) < h - 1:
        annotation["bbox"] = [left, top, right - left, bottom - top]
    annotation.setdefault("iscrowd", 0)
    if not annotation.get("area"):
        annotation["area"] = (right - left) * (bottom - top)
    return right > left and bottom > top


def _require_unique(values: Iterable[Any], kind: str, path: str) -> None:
    if repeated := [repr(value) for value, count in Counter(values).items() if count > 1]:
        raise InputError(f"{path} has the {kind} {abridge(repeated)} more than once.")


def category_ids(content: Annotations, classes: Sequence[str], path: str) -> list[Any]:
    """Each class's id in the file, or None. Either side may have more classes, but not both."""
    ids = {category["name"]: category["id"] for category in content["categories"]}
    absent = [name for name in classes if name not in ids]
    unused = [name for name in ids if name not in classes]
    if absent and unused:
        raise InputError(
            f"{path} has no class {absent[0]!r}.{suggest(absent[0], unused)}\n"
            f"The model's classes: {abridge(list(classes), 100)}\n"
            f"The file's classes: {abridge(list(ids), 100)}"
        )
    return [ids.get(name) for name in classes]
