"""Where a config's data lies: moving it to another root, and checking that it is there."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

from ..errors import InputError

SPLITS = ("train", "val", "test")

_LAYOUTS = {
    "CocoDataset": """\
  annotations/instances_train2017.json
  annotations/instances_val2017.json
  train2017/*.jpg
  val2017/*.jpg
Get COCO 2017 from https://cocodataset.org/#download""",
    "KITTIMaterialsDataset": """\
  list_folder1/{train,val}.txt  (list_folder2 for split 2)
  train/image_2/<id>.png
  train/semantic/<id>.png
Get KITTI_Materials from \
https://github.com/kyotovision-public/RGB-Road-Scene-Material-Segmentation""",
    "CIFARDataset": """\
  cifar-100-python.tar.gz or cifar-10-python.tar.gz, packed or unpacked
  or: train/<class>/*.png and test/<class>/*.png
Get the "python version" from https://www.cs.toronto.edu/~kriz/cifar.html""",
    "ImageNet": """\
  train/<wnid>/*.JPEG
  val/<wnid>/*.JPEG
  meta/{train,val}.txt  (optional: "path class-index" per line)
Get ILSVRC 2012 from https://image-net.org/download.php""",
}


def dataset_configs(cfg: Config, split: str) -> list[ConfigDict]:
    """The configs of a split's data sets, from inside any repeating or joining wrappers."""
    loader = cfg.get(f"{split}_dataloader")
    return list(_unwrap(loader["dataset"])) if isinstance(loader, dict) else []


def describe_dataset(dataset: ConfigDict) -> Any:
    """Build a data set that knows its paths and classes, and has read no annotation."""
    return DATASETS.build({**dataset, "lazy_init": True, "pipeline": []})


def set_data_root(cfg: Config, data_root: str) -> None:
    """Point every data set, and the annotation files of the evaluators, at `data_root`."""
    root = Path(data_root).expanduser()
    old_roots = [cfg.get("data_root")]
    for split in SPLITS:
        for dataset in dataset_configs(cfg, split):
            old_roots.append(dataset.get("data_root"))
            dataset.data_root = str(root)
    for split in SPLITS:
        for metric in metrics_with_annotations(cfg, split):
            path = Path(metric.ann_file)
            if parents := [old for old in old_roots if old and path.is_relative_to(old)]:
                metric.ann_file = str(root / path.relative_to(max(parents, key=len)))
    cfg.data_root = str(root)


def require_data(cfg: Config, splits: Sequence[str]) -> None:
    """Raise, with the expected layout, unless the files and folders of these splits exist."""
    for split in splits:
        for config in dataset_configs(cfg, split):
            if config.get("backend_args"):
                continue
            dataset = describe_dataset(config)
            paths = [dataset.ann_file, *dataset.data_prefix.values()]
            paths += [metric.ann_file for metric in metrics_with_annotations(cfg, split)]
            if missing := [path for path in dict.fromkeys(paths) if _is_missing(path)]:
                layout = _LAYOUTS.get(type(dataset).__name__.removeprefix("Checked"))
                raise InputError(
                    f"The {split} data is missing or empty: {', '.join(missing)}\n"
                    "Pass the data set's folder with --data-root."
                    + (f" Expected layout:\n{layout}" if layout else "")
                )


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


def _is_missing(location: str | None) -> bool:
    if not location or "://" in location:
        return False
    path = Path(location)
    return not any(path.iterdir()) if path.is_dir() else not path.exists()
