"""Gives COCO annotations, as labelling tools really write them, the form that pycocotools needs."""

import logging
from collections import Counter
from collections.abc import Iterable
from itertools import compress
from typing import Any

from mmengine.logging import print_log

from ..errors import InputError, abridge
from .text_files import as_number

Annotations = dict[str, Any]
# As in COCO's annotations.
Objects = list[dict[str, Any]]
_CVAT_LICENCES = [dict(name="", id=0, url="")]
_LABELME_NO_CLASSES = ("_background_", "__ignore__")


def tidy(content: Annotations, path: str) -> None:
    """Give each field its type, and drop the boxes that nothing could be learnt from."""
    images, annotations = content["images"], content.get("annotations") or []
    if not images or not content["categories"]:
        raise InputError(f"{path} lists no {'categories' if images else 'images'}.")
    content.setdefault("info", {})
    for annotation in annotations:
        for key in ("image_id", "category_id"):
            annotation[key] = _as_id(annotation[key])
    _tidy_categories(content, {each["category_id"] for each in annotations}, path)
    for image in images:
        image.update(
            id=_as_id(image["id"]), file_name=image["file_name"].strip().replace("\\", "/")
        )
        image.update({side: round(as_number(image[side])) for side in ("width", "height")})
    _require_unique((image["id"] for image in images), "image id", path)

    sizes = {image["id"]: (image["width"], image["height"]) for image in images}
    known_categories = {category["id"] for category in content["categories"]}
    for annotation in annotations:
        for key, known in (("image_id", sizes), ("category_id", known_categories)):
            if annotation[key] not in known:
                raise InputError(
                    f"{path}: annotation {annotation.get('id')} has {key} "
                    f"{annotation[key]!r}, which the file does not list."
                )
        _tidy_object(annotation, path)
    _uncrowd_brush_masks(annotations, content.get("licenses") == _CVAT_LICENCES)
    refuse_fractions(annotations, path)
    fits = [fit_box(each, *sizes[each["image_id"]]) for each in annotations]
    content["annotations"] = list(compress(annotations, fits))
    ids = [f"annotation {a.get('id')}" for a, fit in zip(annotations, fits, strict=True) if not fit]
    say_dropped(ids, path)
    _number_alike(content)


def refuse_fractions(objects: Objects, path: str) -> None:
    if objects and all(max(each["bbox"]) <= 1 for each in objects):
        raise InputError(
            f"{path}: every box lies between 0 and 1, as fractions of the image. This format has "
            "pixels: multiply them by each image's width and height."
        )


def say_dropped(places: list[str], path: str) -> None:
    if places:
        message = f"{path}: left out {len(places)} boxes that are empty or outside their image"
        print_log(f"{message} ({abridge(places)}).", "current", logging.WARNING)


def _uncrowd_brush_masks(annotations: Objects, is_cvats: bool) -> None:
    """CVAT flags each mask that was painted as a crowd, since COCO has run lengths for no other."""
    masks = [a for a in annotations if a["iscrowd"] and isinstance(a.get("segmentation"), dict)]
    is_cvats = is_cvats or any("occluded" in (a.get("attributes") or ()) for a in masks)
    # A crowd is what remains beside single objects.
    if is_cvats or len(masks) == len(annotations):
        for mask in masks:
            mask["iscrowd"] = 0


def _as_id(value: Any) -> Any:
    """7, 7.0 and "7" are one id."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else value


def _tidy_categories(content: Annotations, used: set[Any], path: str) -> None:
    categories = content["categories"]
    for category in categories:
        category["id"] = _as_id(category["id"])
        category["name"] = "" if category["name"] is None else str(category["name"]).strip()
        if not category["name"]:
            raise InputError(f"{path}: the category with id {category['id']} has no name.")
    # Roboflow lists the project's name as an unused parent of the classes.
    parents = {str(category.get("supercategory")) for category in categories}
    categories[:] = [
        each
        for each in categories
        if each["id"] in used
        or not (
            (each.get("supercategory") == "none" and each["name"] in parents)
            or each["name"] in _LABELME_NO_CLASSES
        )
    ]
    categories.sort(key=lambda category: (isinstance(category["id"], str), category["id"]))
    _require_unique((category["id"] for category in categories), "category id", path)
    _require_unique((category["name"] for category in categories), "category name", path)


def _tidy_object(annotation: dict[str, Any], path: str) -> None:
    box = annotation["bbox"]
    try:
        x, y, width, height = map(as_number, box)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{path}: annotation {annotation.get('id')} has the box {box}, "
            "which is not four numbers: x, y, width, height."
        ) from error
    annotation.update(bbox=[x, y, width, height], area=as_number(annotation.get("area") or 0))
    # mmdet would train without an object to ignore, and pycocotools would count it as missed.
    flags = (annotation.get("iscrowd"), annotation.pop("ignore", None))
    annotation["iscrowd"] = int(any(map(_is_set, flags)))
    if outline := _usable_outline(annotation.pop("segmentation", None)):
        annotation["segmentation"] = outline


def _is_set(flag: Any) -> bool:
    return bool(as_number(dict(true=1, false=0).get(str(flag).lower(), flag or 0)))


def _usable_outline(outline: Any) -> Any:
    if isinstance(outline, dict):
        return outline if outline.get("counts") and outline.get("size") else None
    if not isinstance(outline, list):
        return None
    is_flat = bool(outline) and not isinstance(outline[0], list)
    polygons = [outline] if is_flat else outline
    return [
        polygon if {*map(type, polygon)} <= {int, float} else list(map(as_number, polygon))
        for polygon in polygons
        if len(polygon) >= 6 and len(polygon) % 2 == 0 and not isinstance(polygon[0], list)
    ]


def fit_box(annotation: dict[str, Any], width: float, height: float) -> bool:
    """Cut a box to its image, and return whether anything is left."""
    x, y, w, h = annotation["bbox"]
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + w, width), min(y + h, height)
    # COCO's own boxes overshoot by rounding, and must score as they do elsewhere.
    if (right - left) < w - 1 or (bottom - top) < h - 1:
        annotation["bbox"] = [left, top, right - left, bottom - top]
    if annotation["area"] <= 0:
        annotation["area"] = (right - left) * (bottom - top)
    return right > left and bottom > top


def _number_alike(content: Annotations) -> None:
    """pycocotools sorts ids, needs them to differ, and takes a match with id 0 for a miss."""
    for number, annotation in enumerate(content["annotations"], start=1):
        annotation["id"] = number
    for entries, key in ((content["images"], "image_id"), (content["categories"], "category_id")):
        if len({type(entry["id"]) for entry in entries}) > 1:
            numbers = {entry["id"]: number for number, entry in enumerate(entries, start=1)}
            for owner, name in [
                *((e, "id") for e in entries),
                *((a, key) for a in content["annotations"]),
            ]:
                owner[name] = numbers[owner[name]]


def _require_unique(values: Iterable[Any], kind: str, path: str) -> None:
    if repeated := [repr(value) for value, count in Counter(values).items() if count > 1]:
        raise InputError(f"{path} has the {kind} {abridge(repeated)} more than once.")
