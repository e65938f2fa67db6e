"""Takes from a config what a trained model needs, and leaves out its paths and its training."""

import ast
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..config_parts import dataset_configs, metric_configs, type_name
from . import vocabulary as words

# A data set that needs paths is read as the one that finds them.
_READ_AS = {
    "BaseSegDataset": "SegmentationFolder",
    "CheckedSegDataset": "SegmentationFolder",
    "CheckedClassDataset": "ClassificationFolder",
    "CustomDataset": "ClassificationFolder",
    "CheckedCocoDataset": "CocoDataset",
    "DetectionFolder": "CocoDataset",
    "CheckedImageNet": "ImageNet",
    "CheckedCocoMetric": "CocoMetric",
    "FolderCocoMetric": "CocoMetric",
}
_NEEDED_KEYS = """channels_last data_preprocessor default_scope model test_dataloader test_evaluator
val_dataloader val_evaluator"""


def describe(cfg: Config) -> dict[str, Any]:
    """The result is not checked. Models change their config, so call this before the build."""
    split = "test" if dataset_configs(cfg, "test") else "val"
    dataset: Mapping[str, Any] = next(iter(dataset_configs(cfg, split)), {})
    outside = {key: cfg[key] for key in ["data_preprocessor"] if cfg.get(key)}
    model = cfg.get("model")
    return _without_sources(
        dict(
            scope=cfg.get("default_scope"),
            model={**outside, **model} if isinstance(model, Mapping) else None,
            pipeline=list(dataset.get("pipeline") or ()),
            channels_last=bool(cfg.get("channels_last")),
            scoring=_scoring(cfg, split, dataset),
        )
    )


def describe_config_text(text: str) -> dict[str, Any] | None:
    """From the config that mmengine saves in a checkpoint. The text is parsed, and never run."""
    try:
        lines = _DictCalls().visit(ast.parse(text)).body
        named = {ast.unparse(a.targets[0]): a.value for a in lines if isinstance(a, ast.Assign)}
        values = {k: ast.literal_eval(named[k]) for k in _NEEDED_KEYS.split() if k in named}
        return describe(Config(values))
    except (AttributeError, LookupError, RecursionError, SyntaxError, TypeError, ValueError):
        return None


class _DictCalls(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) != "dict" or node.args:
            return node
        keys: list[Any] = [ast.Constant(each.arg) for each in node.keywords]
        return ast.Dict(keys, [self.visit(each.value) for each in node.keywords])


def _scoring(cfg: Config, split: str, dataset: Mapping[str, Any]) -> dict[str, Any] | None:
    """None where only the config can say what the labels mean."""
    kind = _read_as(dataset)
    metrics = [
        _only(each, words.METRIC_OPTIONS, type=_read_as(each))
        for each in metric_configs(cfg, split)
    ]
    shifts_labels = dataset.get("reduce_zero_label") or (
        type_name(dataset) != kind and dataset.get("ignore_index", 255) != 255
    )
    if kind not in words.DATASETS or shifts_labels or not metrics:
        return None
    if any(each["type"] not in words.METRICS for each in metrics):
        return None
    if kind == "ImageNet" and not dataset.get("split"):
        kind = "ClassificationFolder"
    options = _only(dataset, words.DATASET_OPTIONS, type=kind)
    if kind == "CocoDataset":
        options.pop("split", None)
    elif kind.endswith("Folder"):
        options["split"] = "val"
    loader = cfg[f"{split}_dataloader"]
    # The batch counts: images are padded to its largest.
    sizes = dict(batch_size=loader.get("batch_size", 1), num_workers=loader.get("num_workers", 0))
    return dict(sizes, dataset=options, metrics=metrics)


def _read_as(part: Mapping[str, Any]) -> str:
    return _READ_AS.get(type_name(part), type_name(part))


def _only(part: Mapping[str, Any], options: frozenset[str], **changed: Any) -> dict[str, Any]:
    return {key: value for key, value in part.items() if key in options} | changed


def _without_sources(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return (tuple if isinstance(node, tuple) else list)(map(_without_sources, node))
    if not isinstance(node, Mapping):
        return node
    kept = {
        key: _without_sources(value)
        for key, value in node.items()
        if key not in (*words.SOURCE_OPTIONS, "_delete_") and not _is_for_training(key, value)
    }
    if words.is_timm(node):
        kept["pretrained"] = False
    return kept


def _is_for_training(option: str, value: Any) -> bool:
    """Mixup and its like, and a loss's file of class weights."""
    return option == "augments" or (option == "class_weight" and isinstance(value, str))
