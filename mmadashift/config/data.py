"""Points a config at its data, in the layout that the folder has."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

from ..config_parts import (
    SPLITS,
    all_datasets,
    dataset_configs,
    describe_dataset,
    dicts_in,
    folder_readers,
    metrics_with_annotations,
)
from ..datasets.layouts.listing import NoLayout
from ..datasets.stand_ins import tidy_class_options
from ..errors import InputError
from ..tasks.base import Task
from .notes import note
from .options import Options, Purpose
from .start import Start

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
_KEPT_OPTIONS = ("data_root", "filter_cfg", "indices", "pipeline", "test_mode")


def place_data(cfg: Config, options: Options, task: Task) -> None:
    """The config's own layout holds where the folder has it. Any other is found out."""
    tidy_class_options(cfg)
    # By itself the variable data_root would change nothing once the config is read.
    data_root = options.data_root or options.cfg_options.get("data_root")
    if data_root is not None:
        set_data_root(cfg, str(data_root))
    splits = options.purpose.splits
    datasets = [each for split in splits for each in dataset_configs(cfg, split)]
    if datasets and not folder_readers(cfg):
        problem = _missing_data(cfg, splits)
        if data_root is not None and (problem or not all(map(task.suits_layout, datasets))):
            _read_as_folder(cfg, task, problem)
        elif problem:
            raise InputError(problem)
    if options.split:
        if not (readers := folder_readers(cfg, ["test"])):
            raise InputError(
                "--split is for a folder whose layout is found out, and this config names its "
                "own files."
            )
        for reader in readers:
            reader.split = options.split
    is_compared = options.purpose is Purpose.COMPARE
    if splits and options.purpose not in (Purpose.CHECK_DATA, Purpose.VERIFY):
        refuse_writing_into(cfg, (options.work_dir or "work_dirs") if is_compared else cfg.work_dir)


def keep_split(cfg: Config, options: Options, start: Start) -> None:
    """A trained model is scored on the images that its run held out, even if the data has grown."""
    readers = folder_readers(cfg)
    for reader in readers:
        # A resumed run's saved config names a checkpoint, which may be gone.
        if not str(reader.get("held_out")).lower().endswith(".txt"):
            reader.pop("held_out", None)
            if start.is_trained:
                reader.held_out = start.source
        if options.purpose is Purpose.TEST:
            reader.only_scores = True
    if options.purpose is Purpose.TEST and not options.split:
        _prefer_test_split(cfg, folder_readers(cfg, ["test"]))


def _prefer_test_split(cfg: Config, readers: list[ConfigDict]) -> None:
    """Where the data has no validation split, the one for scoring is its test split."""
    if readers and readers[0].get("split") == "val":
        splits = DATASETS.get(readers[0].type).read_folder(readers[0].data_root).splits
        if "test" in splits and "val" not in splits:
            note(cfg, "The data has no validation split, so its test split is scored.")
            for reader in readers:
                reader.split = "test"


def refuse_writing_into(cfg: Config, folder: str | Path, *, has_pictures: bool = False) -> None:
    """Raise where what is written into `folder` could be taken for data by a later command."""
    roots = [reader.data_root for reader in folder_readers(cfg)]
    for config in () if roots else all_datasets(cfg):
        with suppress(AssertionError, OSError):  # Some look for their files at once.
            dataset = describe_dataset(config)
            places = [place for place in dataset.data_prefix.values() if isinstance(place, str)]
            if not dataset.ann_file:  # It lists its folders.
                roots += filter(None, places)
            if has_pictures:  # Another config may list them. A whole project is no data set.
                near = filter(None, [*places, dataset.data_root])
                roots += [place for place in near if not _lies_in(Path.cwd(), place)]
    for root in roots:
        if _lies_in(folder, root):
            raise InputError(
                f"{folder} lies in the data folder {root}, where its files would be taken for "
                "data. Choose a folder outside it, or run the command from elsewhere."
            )


def _lies_in(path: str | Path, folder: str | Path) -> bool:
    """As it is written, or behind its links: data sets follow links."""
    pair = [Path(each).expanduser() for each in (path, folder)]
    ways = (os.path.abspath, os.path.realpath)
    return any(Path(way(pair[0])).is_relative_to(way(pair[1])) for way in ways)


def set_data_root(cfg: Config, data_root: str) -> None:
    """Point every data set, and the annotation files of the evaluators, at `data_root`."""
    root = Path(data_root).expanduser()
    old_roots = [cfg.get("data_root")]
    for split in SPLITS:
        for dataset in dataset_configs(cfg, split):
            old_roots.append(dataset.get("data_root"))
            dataset.data_root = str(root)
    for reader in folder_readers(cfg):
        reader.data_root = str(root)
    for split in SPLITS:
        for metric in metrics_with_annotations(cfg, split):
            path = Path(metric.ann_file)
            if parents := [old for old in old_roots if old and path.is_relative_to(old)]:
                metric.ann_file = str(root / path.relative_to(max(parents, key=len)))
    cfg.data_root = str(root)


def _read_as_folder(cfg: Config, task: Task, problem: str | None) -> None:
    for split in SPLITS:
        # Joined data sets would each be the same folder.
        for _, part in dicts_in(cfg.get(f"{split}_dataloader")):
            if "datasets" in part:
                part.datasets = part.datasets[:1]
        for dataset in dataset_configs(cfg, split):
            kept = {option: dataset[option] for option in _KEPT_OPTIONS if option in dataset}
            if classes := (dataset.get("metainfo") or {}).get("classes"):
                kept["metainfo"] = dict(classes=classes)
            dataset.clear()
            dataset.update(
                kept, type=task.folder_type, split="train" if split == "train" else "val"
            )
    task.adapt_to_folder(cfg)
    try:
        task.classes_in(all_datasets(cfg)[0])
    except NoLayout as error:
        raise InputError(
            f"{error}\n\nNor has it the config's own layout. {problem or ''}"
        ) from None


def _missing_data(cfg: Config, splits: Sequence[str]) -> str | None:
    """A message with the expected layout, unless the files and folders of these splits exist."""
    for split in splits:
        for config in dataset_configs(cfg, split):
            if config.get("backend_args"):
                continue
            try:
                dataset = describe_dataset(config)
            except (AssertionError, OSError) as error:  # Some look for their files at once.
                return f"{config['type']} cannot open the {split} data ({error!r})."
            paths = [dataset.ann_file, *dataset.data_prefix.values()]
            paths += [metric.ann_file for metric in metrics_with_annotations(cfg, split)]
            if missing := [path for path in dict.fromkeys(paths) if _is_missing(path)]:
                layout = _LAYOUTS.get(type(dataset).__name__.removeprefix("Checked"))
                return (
                    f"The {split} data is missing or empty: {', '.join(missing)}\n"
                    "Pass the data set's folder with --data-root."
                    + (f" Expected layout:\n{layout}" if layout else "")
                )
    return None


def _is_missing(location: str | None) -> bool:
    if not location or "://" in location:
        return False
    path = Path(location)
    return not any(path.iterdir()) if path.is_dir() else not path.exists()
