"""Points a config at its data, and checks that the data is there."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.config import Config

from ..datasets.locations import SPLITS, dataset_configs, describe_dataset, metrics_with_annotations
from ..errors import InputError
from .options import Options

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


def place_data(cfg: Config, options: Options) -> None:
    # By itself the variable data_root would change nothing once the config is read.
    data_root = options.data_root or options.cfg_options.get("data_root")
    if data_root is not None:
        set_data_root(cfg, str(data_root))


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


def _is_missing(location: str | None) -> bool:
    if not location or "://" in location:
        return False
    path = Path(location)
    return not any(path.iterdir()) if path.is_dir() else not path.exists()
