"""Keeps a run's training images out of its scores, during the run and in its checkpoints."""

import copy
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS

from ..config_parts import dicts_in
from .checked import CheckedFiles
from .fingerprints import ImageSet, as_text, fingerprints
from .summary import members


def without_images(dataset: Any, trained: ImageSet | None) -> Any:
    """A copy of a data set's config, in which each of ours leaves out those images."""
    dataset = copy.deepcopy(dataset) if trained and isinstance(dataset, dict) else dataset
    for path, part in dicts_in(dataset) if trained else ():
        kind = part.get("type") if "pipeline" not in path else None
        kind = DATASETS.get(kind) if isinstance(kind, str) else kind
        if isinstance(kind, type) and issubclass(kind, CheckedFiles):
            part["trained"] = trained
    return dataset


def image_paths(dataset: Any) -> list[str]:
    """Those of a built data set's members that are ours and are no benchmark."""
    return [
        path
        for each in members(dataset)
        if isinstance(each, CheckedFiles) and not each.is_published
        for path in each.local_images
    ]


def split_record(training: Any, validation: Any, keeps_copies: bool) -> dict[str, Any]:
    """For a checkpoint. It has fingerprints of the images, and none of their names."""
    if any(getattr(each, "is_published", False) for each in members(validation)):
        return {}
    held_out = [
        Path(splits.folder.root, record.image)
        for each in members(training)
        if (splits := getattr(each, "splits", None)) and splits.note
        for record in splits.of("val")
    ]
    return dict(
        trained=as_text(fingerprints(image_paths(training))),
        held_out=as_text(fingerprints(held_out)),
        keeps_copies=keeps_copies,
    )
