"""Reads a COCO-format file, and matches its classes with a model's."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.fileio import get

from ..errors import InputError, suggest
from .class_names import both_lists, refuse_near_misses
from .coco_tidying import Annotations, tidy

BackendArgs = dict[str, Any] | None

# COCO's training file takes seconds to parse, so what was read for a config waits here.
_read_ahead: dict[Any, Annotations] = {}


def peek(path: str, backend_args: BackendArgs = None) -> Annotations:
    """Read a file that a data set is about to read."""
    content = _read_ahead[_version_of(path)] = read_annotations(path, backend_args)
    return content


def read_annotations(path: str, backend_args: BackendArgs = None) -> Annotations:
    """Return the file's content in the form that pycocotools relies on."""
    if content := _read_ahead.pop(_version_of(path), None):
        return content
    logging.getLogger("mmadashift").info(f"Reading {path}")
    try:
        content = json.loads(get(path, backend_args=backend_args))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON in UTF-8: {error}") from error
    try:
        tidy(content, path)
    except KeyError as error:
        raise InputError(f"{path} is not in COCO's format: an entry lacks {error}.") from error
    except InputError:
        raise
    except (TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{path} is not in COCO's format: {error}") from error
    return content


def ids_by_name(content: Annotations) -> dict[str, Any]:
    return {category["name"]: category["id"] for category in content["categories"]}


def match_classes(
    ids: Mapping[str, Any], used: Iterable[str], classes: Sequence[str], path: str
) -> list[Any]:
    """Each class's id in the data, or None. Either side may have more classes, but not both."""
    absent = [name for name in classes if name not in ids]
    unused = [name for name in ids if name not in classes]
    if absent and unused:
        raise InputError(
            f"{path} has no class {absent[0]!r}.{suggest(absent[0], unused)}"
            f"{both_lists(classes, ids)}"
        )
    refuse_near_misses(set(used).difference(classes), classes, path)
    return [ids.get(name) for name in classes]


def most_objects(content: Annotations) -> int:
    """In any one image."""
    return max(Counter(each["image_id"] for each in content["annotations"]).values(), default=0)


def require_outlines(annotations: Iterable[dict[str, Any]], path: str) -> None:
    bare = [each for each in annotations if not each["iscrowd"] and "segmentation" not in each]
    if bare:
        raise InputError(
            f"{path}: {len(bare):,} objects have no usable outline, the first in the image with id "
            f"{bare[0]['image_id']}. A model with masks needs one for each. For boxes alone, "
            "choose a model such as Faster R-CNN."
        )


def _version_of(path: str) -> Any:
    file = Path(path)
    return (
        (file.resolve(), file.stat().st_mtime_ns, file.stat().st_size) if file.is_file() else path
    )
