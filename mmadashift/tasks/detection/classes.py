"""Where a detector's classes come from, if its config does not name them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mmengine.config import Config, ConfigDict

from ...datasets.coco_annotations import category_names
from ...datasets.locations import SPLITS, dataset_configs, describe_dataset
from ...datasets.stand_ins import type_name
from ...errors import InputError

_COCO_TYPES = ("CocoDataset", "CheckedCocoDataset")


def adopt_annotated_classes(cfg: Config) -> None:
    """For a new run: the training annotations' categories, in the order of their ids."""
    datasets = _coco_datasets(cfg, ["train"])
    if not datasets:
        return
    named = _named_classes(cfg)
    if named is None:
        files = [(describe_dataset(each).ann_file, each.get("backend_args")) for each in datasets]
        names = [name for file in files for name in category_names(*file)]
        _set_classes(cfg, list(dict.fromkeys(names)))
        return
    _share_classes(cfg, named)
    for path, head in _heads(cfg.model, "model"):
        if head.num_classes != len(named):
            raise InputError(
                f"The config names {len(named)} classes, but its model has {head.num_classes}. "
                f"Set {path}.num_classes={len(named)}."
            )


def adopt_trained_classes(cfg: Config, read: Callable[[], dict[str, Any]]) -> None:
    """For a trained model: those that the checkpoint which `read` returns was trained on."""
    if not _coco_datasets(cfg, SPLITS):
        return
    named = _named_classes(cfg)
    trained = list((read()["meta"].get("dataset_meta") or {}).get("classes") or [])
    if named is None:
        if trained:
            _set_classes(cfg, trained)
    elif trained != list(named) and sorted(trained) == sorted(named):
        raise InputError(
            f"The checkpoint was trained on these classes in another order: {', '.join(trained)}. "
            "List them so in metainfo.classes."
        )
    else:
        _share_classes(cfg, named)


def _coco_datasets(cfg: Config, splits: Sequence[str]) -> list[ConfigDict]:
    datasets = [each for split in splits for each in dataset_configs(cfg, split)]
    return [each for each in datasets if type_name(each) in _COCO_TYPES]


def _named_classes(cfg: Config) -> Sequence[str] | None:
    for dataset in _coco_datasets(cfg, SPLITS):
        if (dataset.get("metainfo") or {}).get("classes"):
            return describe_dataset(dataset).metainfo["classes"]
    return None


def _share_classes(cfg: Config, classes: Sequence[str]) -> None:
    """Give the classes to each split that names none."""
    for dataset in _coco_datasets(cfg, SPLITS):
        metainfo = dataset.get("metainfo") or {}
        if not metainfo.get("classes"):
            # COCO's own palette has 80 colours.
            palette = {} if len(classes) <= 80 else dict(palette=None)
            dataset.metainfo = {**palette, **metainfo, "classes": tuple(classes)}


def _set_classes(cfg: Config, classes: Sequence[str]) -> None:
    _share_classes(cfg, classes)
    for _, head in _heads(cfg.model, "model"):
        head.num_classes = len(classes)


def _heads(node: Any, path: str) -> Iterator[tuple[str, ConfigDict]]:
    """Each box or mask head that has a number of classes."""
    if (
        isinstance(node, dict)
        and "num_classes" in node
        and ("bbox_head" in path or "mask_head" in path)
    ):
        yield path, node
    elif isinstance(node, dict | list | tuple):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _heads(child, f"{path}.{key}")
