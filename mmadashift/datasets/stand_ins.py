"""Puts our checked data sets and metric in place of the stock ones that a config names."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from .locations import SPLITS, dataset_configs, metrics_with_annotations

_STAND_INS = {
    "CocoDataset": "CheckedCocoDataset",
    "CocoMetric": "CheckedCocoMetric",
    "BaseSegDataset": "CheckedSegDataset",
    "CustomDataset": "CheckedClassDataset",
    "ImageNet": "CheckedImageNet",
}


def type_name(config: Mapping[str, Any]) -> str:
    """A config's type without its scope, or "" if it is given as a class."""
    kind = config.get("type")
    return kind.rpartition(".")[2] if isinstance(kind, str) else ""


def use_checked_types(cfg: Config) -> None:
    for split in SPLITS:
        for config in (*dataset_configs(cfg, split), *metrics_with_annotations(cfg, split)):
            if type_name(config) in _STAND_INS:
                config.type = _STAND_INS[type_name(config)]
