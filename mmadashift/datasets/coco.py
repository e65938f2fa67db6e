"""mmdet's COCO data set and metric, with classes matched by name."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.datasets import CocoDataset
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import CocoMetric

from ..errors import InputError, abridge, suggest
from .checked import CheckedFiles
from .coco_annotations import Annotations, read_annotations


class CheckedCocoDataset(CheckedFiles, CocoDataset):
    """Label i is the config's class i, whatever the file's ids and order."""

    def load_data_list(self) -> list[dict[str, Any]]:
        content = read_annotations(self.ann_file, self.backend_args)
        ids = _category_ids(content, self.metainfo["classes"], self.ann_file)
        self.cat2label = {each: label for label, each in enumerate(ids) if each is not None}
        self.cat_ids = list(self.cat2label)
        self.cat_img_map: dict[Any, list[Any]] = {each: [] for each in self.cat_ids}
        by_image: dict[Any, list[Any]] = {image["id"]: [] for image in content["images"]}
        for annotation in content["annotations"]:
            if annotation["category_id"] in self.cat2label:
                by_image[annotation["image_id"]].append(annotation)
                self.cat_img_map[annotation["category_id"]].append(annotation["image_id"])
        if not self.test_mode and not any(by_image.values()):
            raise InputError(f"{self.ann_file} has no box of the config's classes to train on.")
        return [
            self.parse_data_info(
                dict(
                    raw_ann_info=by_image[image["id"]], raw_img_info=dict(image, img_id=image["id"])
                )
            )
            for image in content["images"]
        ]


class CheckedCocoMetric(CocoMetric):
    """Reads the file as the data set does, and scores 0 where nothing was detected."""

    def __init__(self, ann_file: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ann_file = ann_file
        self._coco_api = COCO()
        self._coco_api.dataset = read_annotations(ann_file, self.backend_args)
        if not self._coco_api.dataset["annotations"] and not self.format_only:
            raise InputError(f"{ann_file} has no box to score against.")
        with contextlib.redirect_stdout(io.StringIO()):
            self._coco_api.createIndex()

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        ids = _category_ids(self._coco_api.dataset, self.dataset_meta["classes"], self.ann_file)
        # pycocotools sorts the ids, and mmdet's table for each class assumes that they were.
        self.cat_ids = sorted(each for each in ids if each is not None)
        places = {
            label: self.cat_ids.index(each) for label, each in enumerate(ids) if each is not None
        }
        results = [(truth, _relabelled(found, places)) for truth, found in results]
        if self.format_only or any(len(found["labels"]) for _, found in results):
            return super().compute_metrics(results)
        items = self.metric_items or ["mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l"]
        return {f"{metric}_{item}": 0.0 for metric in self.metrics for item in items}


def _category_ids(content: Annotations, classes: Sequence[str], path: str) -> list[Any]:
    """Each class's id in the file, or None. Either side may have more classes, but not both."""
    ids = {category["name"]: category["id"] for category in content["categories"]}
    absent = [name for name in classes if name not in ids]
    unused = [name for name in ids if name not in classes]
    if absent and unused:
        raise InputError(
            f"{path} has no class {absent[0]!r}.{suggest(absent[0], unused)}\n"
            f"The model's classes: {abridge(list(classes), 100)}\n"
            f"The file's classes: {abridge(list(ids), 100)}"
        )
    return [ids.get(name) for name in classes]


def _relabelled(found: dict[str, Any], places: dict[int, int]) -> dict[str, Any]:
    kept = [index for index, label in enumerate(found["labels"]) if label in places]
    selected = {
        key: [value[i] for i in kept] if isinstance(value, list) else value[kept]
        for key, value in found.items()
        if key != "img_id"
    }
    labels = np.array([places[label] for label in selected["labels"]], dtype=int)
    return dict(selected, img_id=found["img_id"], labels=labels)
