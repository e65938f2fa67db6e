"""mmdet's COCO metric, with classes matched by name."""

import contextlib
import io
from typing import Any

import numpy as np
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import CocoMetric

from ...datasets.coco_annotations import category_ids, read_annotations
from ...errors import InputError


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
        ids = category_ids(self._coco_api.dataset, self.dataset_meta["classes"], self.ann_file)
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


def _relabelled(found: dict[str, Any], places: dict[int, int]) -> dict[str, Any]:
    kept = [index for index, label in enumerate(found["labels"]) if label in places]
    selected = {
        key: [value[i] for i in kept] if isinstance(value, list) else value[kept]
        for key, value in found.items()
        if key != "img_id"
    }
    labels = np.array([places[label] for label in selected["labels"]], dtype=int)
    return dict(selected, img_id=found["img_id"], labels=labels)
