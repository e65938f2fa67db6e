"""mmdet's COCO metric, with classes matched by name."""

import contextlib
import io
import logging
from typing import Any
from unittest.mock import patch

import numpy as np
from mmdet.datasets.api_wrappers import COCO, COCOeval
from mmdet.evaluation import CocoMetric
from mmdet.evaluation.metrics import coco_metric
from mmengine.logging import print_log

from ...datasets.coco_annotations import (
    ids_by_name,
    match_classes,
    most_objects,
    read_annotations,
    require_outlines,
)
from ...datasets.coco_tidying import Annotations
from ...datasets.layouts.boxes import class_ids, read_boxes
from ...datasets.splitting import settle_splits
from ...errors import InputError
from ..class_tables import log_class_table

_COCO_CAP = 100


class _Uncapped(COCOeval):
    """COCO's mAP counts 100 detections of a class in an image, whatever limit is set."""

    def summarize(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            super().summarize()
        precision = self.eval["precision"][:, :, :, 0, -1]
        self.stats[0] = precision[precision >= 0].mean() if (precision >= 0).any() else -1
        first, *others = printed.getvalue().splitlines()
        limit = f"maxDets={self.params.maxDets[-1]} ] = {self.stats[0]:.3f}"
        print(first.partition("maxDets")[0] + limit, *others, sep="\n")


class CheckedCocoMetric(CocoMetric):
    """Reads the file as the data set does, and scores 0 where nothing was detected."""

    proposal_nums: list[int]

    def __init__(self, ann_file: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ann_file = ann_file
        self._coco_api = COCO()
        self._coco_api.dataset = content = self.read_content()
        if not content["annotations"] and not self.format_only:
            raise InputError(f"The validation data of {ann_file} has no box to score against.")
        if "segm" in self.metrics and not self.format_only:
            require_outlines(content["annotations"], ann_file)
        self._is_crowded = (most := most_objects(content)) > _COCO_CAP
        if self._is_crowded:
            self.proposal_nums = [*self.proposal_nums[:2], max(self.proposal_nums[2], 3 * most)]
        with contextlib.redirect_stdout(io.StringIO()):
            self._coco_api.createIndex()

    def read_content(self) -> Annotations:
        return read_annotations(self.ann_file, self.backend_args)

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        known = ids_by_name(self._coco_api.dataset)
        used = [name for name, each in known.items() if self._coco_api.catToImgs[each]]
        ids = match_classes(known, used, self.dataset_meta["classes"], self.ann_file)
        # pycocotools sorts the ids, and mmdet's table for each class assumes that they were.
        self.cat_ids = sorted(each for each in ids if each is not None)
        places = {
            label: self.cat_ids.index(each) for label, each in enumerate(ids) if each is not None
        }
        results = [(truth, _relabelled(found, places)) for truth, found in results]
        self.img_ids = [truth["img_id"] for truth, _ in results]
        if self.format_only or any(len(found["labels"]) for _, found in results):
            return self._evaluate(results)
        items = self.metric_items or ["mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l"]
        logging.getLogger("mmadashift").info("Nothing was detected, so every class scores 0.")
        return {f"{metric}_{item}": 0.0 for metric in self.metrics for item in items}

    def _evaluate(self, results: list[Any]) -> dict[str, float]:
        """pycocotools' report goes to the log, and a table of the classes follows it."""
        evaluations = []

        def evaluation(*arguments: Any) -> COCOeval:
            evaluations.append((_Uncapped if self._is_crowded else COCOeval)(*arguments))
            return evaluations[-1]

        # mmdet has no option for the class that it evaluates with.
        with (
            patch.object(coco_metric, "COCOeval", evaluation),
            contextlib.redirect_stdout(io.StringIO()) as printed,
        ):
            scores = super().compute_metrics(results)
        print_log(printed.getvalue(), "current")
        for each in (each for each in evaluations if each.params.useCats):
            _log_classes(each)
        return scores


class FolderCocoMetric(CheckedCocoMetric):
    """COCO's scores on a split of a DetectionFolder, whose options it takes."""

    def __init__(
        self,
        data_root: str,
        split: str = "val",
        held_out: str | None = None,
        only_scores: bool = False,
        **kwargs: Any,
    ) -> None:
        self.split, self.held_out, self.only_scores = split, held_out, only_scores
        super().__init__(data_root, **kwargs)

    def read_content(self) -> Annotations:
        """The records, as pycocotools indexes them."""
        folder = read_boxes(self.ann_file)
        records = settle_splits(folder, self.held_out, self.only_scores).of(self.split)
        ids = class_ids(folder, records)
        objects = ((record.id, each) for record in records for each in record.objects)
        return dict(
            info={},
            categories=[dict(id=number, name=name) for name, number in ids.items()],
            images=[
                dict(zip(("width", "height"), each.size or (), strict=True), id=each.id)
                for each in records
            ],
            annotations=[
                dict(each, id=number, image_id=image, category_id=ids[each["name"]])
                for number, (image, each) in enumerate(objects, start=1)
            ],
        )


def _log_classes(evaluation: COCOeval) -> None:
    params, rows = evaluation.params, []
    for index, category in enumerate(params.catIds):
        # By IoU threshold and recall. A class without objects has -1.
        precision = evaluation.eval["precision"][:, :, index, 0, -1]
        if (precision >= 0).all():
            name = evaluation.cocoGt.cats[category]["name"]
            rows.append((name, float(precision.mean()), float(precision[0].mean())))
    log_class_table([f"{params.iouType} AP", f"AP{round(100 * params.iouThrs[0])}"], rows)


def _relabelled(found: dict[str, Any], places: dict[int, int]) -> dict[str, Any]:
    kept = [index for index, label in enumerate(found["labels"]) if label in places]
    selected = {
        key: [value[i] for i in kept] if isinstance(value, list) else value[kept]
        for key, value in found.items()
        if key != "img_id"
    }
    labels = np.array([places[label] for label in selected["labels"]], dtype=int)
    return dict(selected, img_id=found["img_id"], labels=labels)
