"""The summary of a run's data, and the faults that its counts reveal."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..datasets.checked import CheckedFiles
from ..datasets.summary import members, summarise_data
from ..errors import InputError, abridge
from .base import Task


def describe_data(task: Task, cfg: Config, datasets: Mapping[str, Any]) -> str:
    """Summarise each split's built data set. Raises where a run on them would mean nothing."""
    counts = {split: _count(task, dataset) for split, dataset in datasets.items()}
    summary = summarise_data(datasets, counts, task.unit)
    first = members(next(iter(datasets.values())))[0]
    # The labels of other data sets may mean anything.
    if not isinstance(first, CheckedFiles) or not (heads := task.heads(cfg)):
        return summary
    classes = first.metainfo.get("classes") or ()
    known = [each for each in counts.values() if each is not None]
    needed = max((label + 1 for each in known for label in each), default=len(classes))
    for path, head in heads:
        if head.num_classes < needed:
            count = max(needed, len(classes))
            raise InputError(
                f"The data has {count} classes, but the model has {head.num_classes}. "
                f"Add --cfg-options {path}.num_classes={count}."
            )
    for split, each in counts.items():
        if each is not None and len(+each) < task.fewest_classes:
            finding = (
                f"The {split} data has labels of only {len(+each)} class, so a model could score "
                "well without having learnt anything."
            )
            if split != "test":
                raise InputError(f"{summary}\n{finding}")
            summary += f"\nWARNING: {finding}"
    if (trained := counts.get("train")) is None:
        return summary
    if warning := task.warn_of_data(cfg, first):
        summary += f"\nWARNING: {warning}"
    if absent := [name for label, name in enumerate(classes) if not trained[label]]:
        names = abridge(absent, 20)
        summary += f"\nWARNING: no training label has these classes, so none is learnt: {names}."
    return summary


def _count(task: Task, dataset: Any) -> Counter[int] | None:
    counts = [
        task.count_labels(each) if hasattr(each, "get_data_info") else None
        for each in members(dataset)
    ]
    return None if None in counts else sum(filter(None, counts), Counter())
