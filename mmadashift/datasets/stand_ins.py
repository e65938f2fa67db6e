"""Puts our checked data sets and metric in place of the stock ones that a config names."""

from pathlib import Path

from mmengine.config import Config

from ..config_parts import (
    SPLITS,
    all_datasets,
    dataset_configs,
    folder_readers,
    metrics_with_annotations,
    type_name,
)
from .class_names import read_label_map, tidy_names

_STAND_INS = {
    "CocoDataset": "CheckedCocoDataset",
    "CocoMetric": "CheckedCocoMetric",
    "BaseSegDataset": "CheckedSegDataset",
    "CustomDataset": "CheckedClassDataset",
    "ImageNet": "CheckedImageNet",
}


def tidy_class_options(cfg: Config) -> None:
    """Make each data set's classes a tuple of names in its metainfo, however they were given."""
    ours = {*_STAND_INS, *_STAND_INS.values(), *map(type_name, folder_readers(cfg))}
    for dataset in (each for each in all_datasets(cfg) if type_name(each) in ours):
        metainfo = dataset.get("metainfo") or {}
        if given := dataset.pop("classes", None) or metainfo.get("classes"):
            names = tidy_names(_listed(given) if isinstance(given, str) else given, "The config")
            if names != list(metainfo.get("classes") or ()):
                dataset.metainfo = {**metainfo, "classes": tuple(names)}


def use_checked_types(cfg: Config) -> None:
    tidy_class_options(cfg)
    for split in SPLITS:
        for config in (*dataset_configs(cfg, split), *metrics_with_annotations(cfg, split)):
            if type_name(config) in _STAND_INS:
                config.type = _STAND_INS[type_name(config)]


def _listed(text: str) -> list[str]:
    """A class list's path, or one name, as `("red")` is."""
    if Path(text).is_file() or text.lower().endswith((".txt", ".csv", ".json")):
        return list(read_label_map(Path(text)).names.values())
    return [text]
