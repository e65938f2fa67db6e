"""Makes a config of the description in a checkpoint."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..errors import InputError
from . import vocabulary as words
from .checking import check
from .writing import describe_config_text

_MOST_WORKERS = 4


def description_in(meta: Mapping[str, Any]) -> dict[str, Any]:
    """A checked one. Files of the releases up to 0.3.0 have the text of their config instead."""
    ours = meta.get("mmadashift", {})
    if reason := ours.get("undescribed"):
        raise InputError(str(reason))
    description = ours.get("description")
    if description is None and isinstance(meta.get("cfg"), str):
        description = describe_config_text(meta["cfg"])
    if description is None:
        raise InputError("it does not describe its model")
    check(description)
    return description


def saved_classes(meta: Mapping[str, Any]) -> list[str]:
    return [str(name).strip() for name in (meta.get("dataset_meta") or {}).get("classes") or ()]


def config_from(meta: Mapping[str, Any], source: str) -> Config:
    try:
        description = description_in(meta)
    except InputError as error:
        raise InputError(
            f"{source} cannot be used without its config: {error}.\n"
            "Name the config before the checkpoint, or as config= in mmadashift.load."
        ) from None
    scoring = description["scoring"] or {}
    # Without `scoring` the data set only carries the pipeline.
    dataset = dict(
        scoring.get("dataset", {"type": "BaseDataset"}), pipeline=description["pipeline"]
    )
    metrics = [dict(each) for each in scoring.get("metrics", ())]
    if dataset["type"] == "CocoDataset":
        dataset.update(ann_file=words.COCO_ANNOTATIONS, data_prefix=dict(img=words.COCO_IMAGES))
    for metric in (each for each in metrics if each["type"] == "CocoMetric"):
        metric["ann_file"] = f"data/{words.COCO_ANNOTATIONS}"
    chosen = meta.get("mmadashift", {}).get("chosen", {})
    classes = saved_classes(meta)
    # Data with further classes is refused, unless the run itself had picked some out by name.
    is_named = chosen.get("classes_by_name") or not chosen.get("classes_from_data")
    # ImageNet's own list has a name twice, which no config may.
    if classes and is_named and len(set(classes)) == len(classes):
        dataset["metainfo"] = dict(classes=tuple(classes))
    content = dict(
        default_scope=description["scope"],
        model=description["model"],
        channels_last=bool(description["channels_last"]),
        chosen={key: chosen[key] for key in ["image_size"] if key in chosen},
        randomness=dict(seed=0),
        test_cfg={},
        test_evaluator=metrics,
        test_dataloader=dict(
            batch_size=scoring.get("batch_size", 1),
            num_workers=min(scoring.get("num_workers", 0), _MOST_WORKERS),
            sampler=dict(type="DefaultSampler", shuffle=False),
            dataset=dict(dataset, data_root="data"),
        ),
    )
    # With no text, mmengine would read the file as one.
    return Config(content, cfg_text=" ", filename=source)
