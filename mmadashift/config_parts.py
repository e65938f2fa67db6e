"""Finds the data sets, and the metrics with annotation files, in a config."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

SPLITS = ("train", "val", "test")
_FOLDER_TYPES = (
    "ClassificationFolder",
    "DetectionFolder",
    "FolderCocoMetric",
    "SegmentationFolder",
)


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
    return [metric for metric in metric_configs(cfg, split) if metric.get("ann_file")]


def dicts_in(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each dict in a part of a config, with its dotted path."""
    if isinstance(node, dict):
        yield path, node
    if isinstance(node, dict | list | tuple):
        for key, child in list(node.items() if isinstance(node, dict) else enumerate(node)):
            yield from dicts_in(child, f"{path}.{key}")


def metric_configs(cfg: Config, split: str) -> list[ConfigDict]:
    evaluator = cfg.get(f"{split}_evaluator") or []
    metrics = [evaluator] if isinstance(evaluator, dict) else evaluator
    return [metric for metric in metrics if isinstance(metric, dict)]


def all_datasets(cfg: Config) -> list[ConfigDict]:
    return [each for split in SPLITS for each in dataset_configs(cfg, split)]


def folder_readers(cfg: Config, splits: Sequence[str] = SPLITS) -> list[ConfigDict]:
    """The data sets and metrics that find the layout of their folder."""
    parts = (each for s in splits for each in (*dataset_configs(cfg, s), *metric_configs(cfg, s)))
    return [each for each in parts if type_name(each) in _FOLDER_TYPES]


def pipeline_steps(cfg: Config, split: str) -> list[ConfigDict]:
    """With those in wrappers, of data sets and of steps."""
    parts = dicts_in(cfg.get(f"{split}_dataloader"))
    return [part for path, part in parts if ".pipeline." in path and "type" in part]


def loads_labels(step: Mapping[str, Any]) -> bool:
    """Whether a pipeline's step reads an image's labels."""
    return type_name(step).endswith("Annotations")


def type_name(config: Mapping[str, Any]) -> str:
    """A config's type without its scope, or "" if it is given as a class."""
    kind = config.get("type")
    return kind.rpartition(".")[2] if isinstance(kind, str) else ""
