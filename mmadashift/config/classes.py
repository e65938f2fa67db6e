"""Gives a config its classes: those that it names, or the checkpoint's, or the data's."""

from collections.abc import Sequence
from contextlib import suppress

from mmengine.config import Config
from mmengine.registry import DATASETS

from ..config_parts import all_datasets, dataset_configs, folder_readers, type_name
from ..datasets.class_names import both_lists
from ..description.reading import saved_classes
from ..errors import InputError
from ..tasks.base import Task
from .notes import note, remember
from .options import Options, Purpose
from .start import Start


def adopt_classes(cfg: Config, options: Options, task: Task, start: Start) -> None:
    if options.purpose is Purpose.BUILD or not all_datasets(cfg):
        return
    classes = _named_classes(cfg, task)
    trained = saved_classes(start.checkpoint["meta"]) if start.is_trained else []
    if options.purpose is Purpose.PREDICT:
        # The data may be gone, and the config may be that of any layout.
        if trained and start.chosen.get("classes_from_data"):
            task.set_class_count(cfg, len(trained))
        elif trained and not classes:
            _adopt_trained(cfg, task, start, trained)
        return
    if classes:
        _require_same(classes, trained)
        _share(cfg, task, classes)
        remember(cfg, classes_by_name=True)
        _fit_heads(cfg, task, start, classes)
    elif trained:
        _refuse_other_data(cfg, options, task, trained)
        _adopt_trained(cfg, task, start, classes := trained)
    elif classes := _data_classes(cfg, task, options.purpose.splits[0]):
        _share(cfg, task, classes)
        # Bare weights say nothing of their classes, so the config's head may be theirs.
        if not start.is_trained or folder_readers(cfg):
            task.set_class_count(cfg, len(classes))
            remember(cfg, classes_from_data=True)
    if counts := [len(classes)] * bool(classes) + [head.num_classes for _, head in task.heads(cfg)]:
        task.fit_to_classes(cfg, min(counts))


def fit_to_crowds(cfg: Config, options: Options, task: Task, start: Start) -> None:
    """A limit on the detections in an image would otherwise limit the score."""
    datasets = (each for split in options.purpose.splits for each in dataset_configs(cfg, split))
    most = max([start.chosen.get("most_objects", 0), *map(task.most_objects, datasets)])
    is_set = any("max_per_im" in key for key in options.cfg_options)
    if not is_set and task.make_room_for(cfg, most):
        remember(cfg, most_objects=most)
        note(cfg, f"An image has {most} objects, so the limit on detections is raised to fit.")


def _named_classes(cfg: Config, task: Task) -> list[str]:
    """In the config, or by the type of its data sets."""
    for dataset in all_datasets(cfg):
        if named := (dataset.get("metainfo") or {}).get("classes"):
            return list(named)
    first = all_datasets(cfg)[0]
    if task.takes_classes_from_data(first):
        return []
    kind = DATASETS.get(first["type"]) if isinstance(first["type"], str) else first["type"]
    return [name.strip() for name in getattr(kind, "METAINFO", {}).get("classes") or ()]


def _data_classes(cfg: Config, task: Task, split: str) -> list[str]:
    found = (task.classes_in(each) or () for each in dataset_configs(cfg, split))
    return list(dict.fromkeys(name for names in found for name in names))


def _adopt_trained(cfg: Config, task: Task, start: Start, trained: list[str]) -> None:
    _share(cfg, task, trained)
    if start.chosen.get("classes_from_data"):
        remember(cfg, classes_from_data=True)
    if start.chosen.get("classes_from_data") or task.always_fits_head or folder_readers(cfg):
        task.set_class_count(cfg, len(trained))


def _share(cfg: Config, task: Task, classes: Sequence[str]) -> None:
    """Give the classes to each split that names none."""
    for dataset in filter(task.takes_classes_from_data, all_datasets(cfg)):
        metainfo = dataset.get("metainfo") or {}
        if not metainfo.get("classes"):
            # COCO's own palette has 80 colours.
            palette = (
                dict(palette=None) if len(classes) > 80 and "Coco" in type_name(dataset) else {}
            )
            dataset.metainfo = {**palette, **metainfo, "classes": tuple(classes)}


def _fit_heads(cfg: Config, task: Task, start: Start, classes: list[str]) -> None:
    if folder_readers(cfg):
        task.set_class_count(cfg, len(classes))
        remember(cfg, classes_from_data=True)
    elif task.always_fits_head and not start.is_trained:
        for path, head in task.heads(cfg):
            if head.num_classes != len(classes) and task.takes_classes_from_data(
                all_datasets(cfg)[0]
            ):
                raise InputError(
                    f"The config names {len(classes)} classes, but its model has "
                    f"{head.num_classes}. "
                    f"Add --cfg-options {path}.num_classes={len(classes)}."
                )


def _require_same(named: list[str], trained: list[str]) -> None:
    # `convert` numbers the classes where it cannot know their names.
    if not trained or named == trained or trained == list(map(str, range(len(named)))):
        return
    if sorted(named) == sorted(trained):
        raise InputError(
            f"The checkpoint was trained on these classes in another order: {', '.join(trained)}. "
            "List them so in metainfo.classes."
        )
    raise InputError(
        "The checkpoint was trained on other classes than the config's."
        f"{both_lists(trained, named)}"
    )


def _refuse_other_data(cfg: Config, options: Options, task: Task, trained: list[str]) -> None:
    found = _data_classes(cfg, task, options.purpose.splits[0])
    if not (unknown := set(found) - set(trained)):
        return
    # A class that only the validation data has was ignored in the run's own validation too.
    with suppress(InputError, OSError):
        if _data_classes(cfg, task, "train") == trained:
            return
    raise InputError(
        f"The data has the class {min(unknown)!r}, which the checkpoint was not trained on."
        f"{both_lists(trained, found)}"
    )
