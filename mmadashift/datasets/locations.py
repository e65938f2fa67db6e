"""Finds the data sets, and the metrics with annotation files, in a config."""

from collections.abc import Iterator
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

SPLITS = ("train", "val", "test")


def dataset_configs(cfg: Config, split: str) -> list[ConfigDict]:
    """The configs of a split's data sets, from inside any repeating or joining wrappers."""
    loader = cfg.get(f"{split}_dataloader")
    return list(_unwrap(loader["dataset"])) if isinstance(loader, dict) else []


def describe_dataset(dataset: ConfigDict) -> Any:
    """Build a data set that knows its paths and classes, and has read no annotation."""
    return DATASETS.build({**dataset, "lazy_init": True, "pipeline": []})


def _unwrap(dataset: ConfigDict) -> Iterator[ConfigDict]:
    if not isinstance(dataset, dict):  # Already built.
        return
    inner = [dataset["dataset"]] if "dataset" in dataset else dataset.get("datasets")
    if inner is None:
        yield dataset
    else:
        for member in inner:
            yield from _unwrap(member)


def metrics_with_annotations(cfg: Config, split: str) -> list[ConfigDict]:
    evaluator = cfg.get(f"{split}_evaluator") or []
    metrics = [evaluator] if isinstance(evaluator, dict) else evaluator
    return [metric for metric in metrics if isinstance(metric, dict) and metric.get("ann_file")]
