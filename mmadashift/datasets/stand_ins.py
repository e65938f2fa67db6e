"""Puts our checked data sets and metric in place of the stock ones that a config names."""

from pathlib import Path

from mmengine.config import Config

from ..errors import InputError
from .class_names import read_label_map, tidy_names
from .locations import (
    SPLITS,
    all_datasets,
    dataset_configs,
    folder_readers,
    metrics_with_annotations,
    type_name,
)

_STAND_INS = {
    "CocoDataset": "CheckedCocoDataset",
    "CocoMetric": "CheckedCocoMetric",
    "BaseSegDataset": "CheckedSegDataset",
    "CustomDataset": "CheckedClassDataset",
    "ImageNet": "CheckedImageNet",
}


_TAKE_CLASSES = ("CustomDataset", "ImageNet")


def tidy_class_options(cfg: Config) -> None:
    """Make each data set's classes a tuple of names in its metainfo, however they were given."""
    for dataset in all_datasets(cfg):
        given = dataset.pop("classes", None) if type_name(dataset) in _TAKE_CLASSES else None
        given = given or (dataset.get("metainfo") or {}).get("classes")
        # `("red")` is a text too.
        if isinstance(given, str):
            if not Path(given).is_file() and Path(given).suffix.lower() in (
                ".txt",
                ".csv",
                ".json",
            ):
                raise InputError(f"There is no class list at {given}")
            given = read_label_map(Path(given)).names.values() if Path(given).is_file() else [given]
        if given and (
            type_name(dataset) in {*_STAND_INS, *_STAND_INS.values()}
            or dataset in folder_readers(cfg)
        ):
            names = tuple(tidy_names(given, "The config"))
            if list(names) != list((dataset.get("metainfo") or {}).get("classes") or ()):
                dataset.metainfo = {**(dataset.get("metainfo") or {}), "classes": names}


def use_checked_types(cfg: Config) -> None:
    tidy_class_options(cfg)
    for split in SPLITS:
        for config in (*dataset_configs(cfg, split), *metrics_with_annotations(cfg, split)):
            if type_name(config) in _STAND_INS:
                config.type = _STAND_INS[type_name(config)]
