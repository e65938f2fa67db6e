"""The detection task."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.config import Config, ConfigDict
from mmengine.structures import InstanceData
from pycocotools.mask import encode as encode_mask
from torch import Tensor

from ...datasets.coco_annotations import most_objects, peek
from ...datasets.coco_tidying import Annotations
from ...datasets.layouts.boxes import read_boxes
from ...datasets.locations import (
    SPLITS,
    dataset_configs,
    describe_dataset,
    dicts_in,
    metric_configs,
    type_name,
)
from ...errors import InputError
from ..base import BenchmarkInput, Task, named_class
from ..image_sizes import no_size_to_change, scale_steps, sides_of, size_option, sized_steps

_COCO_TYPES = ("CocoDataset", "CheckedCocoDataset")
# The options that limit how many boxes of an image get through.
_CAPS = ("max_per_img", "max_per_image", "nms_pre", "topk")


class Detection(Task):
    title = "Object Detection"
    scope = "mmdet"
    visualizer_type = "DetLocalVisualizer"
    benchmark_input = BenchmarkInput(2, 2, (800, 1333))
    usual_metrics = ("coco/bbox_mAP",)
    fraction_prefixes = ("coco/",)
    folder_type = "DetectionFolder"
    unit = "boxes"
    fewest_classes = 1
    always_fits_head = True

    def adapt_to_folder(self, cfg: Config) -> None:
        for split in ("val", "test"):
            if datasets := dataset_configs(cfg, split):
                coco = [
                    m for m in metric_configs(cfg, split) if type_name(m).endswith("CocoMetric")
                ]
                kept = {
                    k: v
                    for each in coco[:1]
                    for k, v in each.items()
                    if k in ("metric", "classwise")
                }
                cfg[f"{split}_evaluator"] = dict(
                    kept, type="FolderCocoMetric", data_root=datasets[0].data_root, split="val"
                )

    def takes_classes_from_data(self, dataset: ConfigDict) -> bool:
        return type_name(dataset) in (self.folder_type, *_COCO_TYPES)

    def classes_in(self, dataset: ConfigDict) -> list[str] | None:
        if type_name(dataset) == self.folder_type:
            return read_boxes(dataset.data_root).classes
        content = _coco_content(dataset)
        return [category["name"] for category in content["categories"]] if content else None

    def heads(self, cfg: Config) -> list[tuple[str, ConfigDict]]:
        return [
            (p, head)
            for p, head in super().heads(cfg)
            if re.search("bbox_head|mask_head|train_cfg", p)
        ]

    def most_objects(self, dataset: ConfigDict) -> int:
        if type_name(dataset) == self.folder_type:
            return max(len(record.objects) for record in read_boxes(dataset.data_root).records)
        return most_objects(content) if (content := _coco_content(dataset)) else 0

    def make_room_for(self, cfg: Config, objects: int) -> bool:
        if objects <= 100:  # What the libraries' configs are made for.
            return False
        # Twice as many, since false boxes take places too.
        wanted = 100 * math.ceil(objects / 50)
        queries = cfg.model.get("num_queries", math.inf)
        if queries < objects:
            raise InputError(
                f"An image has {objects} objects, and this model finds at most {queries}. "
                "Raise model.num_queries."
            )
        for _, part in dicts_in([cfg.model.get("test_cfg"), cfg.get("tta_model")]):
            for cap in (cap for cap in _CAPS if part.get(cap, -1) > 0):
                # Before NMS an object has several boxes.
                part[cap] = max(part[cap], min(wanted * (5 if cap == "nms_pre" else 1), queries))
        return True

    def set_image_size(self, cfg: Config, size: int) -> None:
        """An image is fitted into a square of that side."""
        if not (scale := size_option(sized_steps(cfg, "test"), "scale")):
            raise no_size_to_change(cfg)
        if size % 32:
            raise InputError(
                "--image-size must be a multiple of 32 for a detector, such as "
                f"{32 * math.ceil(size / 32)}."
            )
        long, short = (size / side for side in sides_of(scale))
        for split in SPLITS:
            scale_steps(sized_steps(cfg, split), long, short)
        for _, part in dicts_in([cfg.get("custom_hooks"), cfg.get("tta_pipeline")]):
            scale_steps([part], long, short)
        for _, part in dicts_in(cfg.model.get("data_preprocessor")):
            scale_steps([part], long, short)
            if "random_size_range" in part:
                part.random_size_range = tuple(
                    32 * max(round(side * long / 32), 1) for side in part.random_size_range
                )

    def count_labels(self, dataset: Any) -> Counter[int]:
        items = map(dataset.get_data_info, range(len(dataset)))
        found = (each for item in items for each in item.get("instances", ()))
        return Counter(
            each["bbox_label"]
            for each in found
            if "bbox_label" in each and not each.get("ignore_flag")
        )

    def draw_labels(
        self, visualizer: Any, image: np.ndarray, dataset: Any, index: int
    ) -> tuple[np.ndarray, str]:
        from mmdet.structures import DetDataSample

        found = dataset.get_data_info(index)["instances"]
        boxes = torch.tensor([each["bbox"] for each in found]).view(-1, 4).float()
        labels = torch.tensor([each["bbox_label"] for each in found]).long()
        # At the sheet's size, so that the names can be read.
        scale = 480 / max(image.shape[:2])
        sample = DetDataSample(gt_instances=InstanceData(bboxes=scale * boxes, labels=labels))
        visualizer.add_datasample("labels", mmcv.imrescale(image, scale), sample, draw_pred=False)
        return visualizer.get_image(), f"{len(found)} boxes"

    def counted_forward(self, model: Any) -> Callable[..., Any]:
        """A two-stage detector is counted up to its neck."""
        return model.extract_feat if hasattr(model, "roi_head") else model.forward

    def require_exportable(self, model: Any) -> None:
        head = getattr(model, "bbox_head", None)
        if hasattr(model, "roi_head") or not hasattr(head, "prior_generator"):
            raise InputError(f"Only one-stage detectors export, and not {type(model).__name__}.")

    def raw_outputs(self, model: Any, images: Tensor) -> dict[str, Tensor]:
        raw = model(images, mode="tensor")
        names = ["class_logits", "box_deltas", *(f"output{i}" for i in range(2, len(raw)))]
        return {
            f"{name}_{level}": output
            for name, levels in zip(names, raw, strict=True)
            for level, output in enumerate(levels)
        }

    def draw(self, visualizer: Any, image: np.ndarray, sample: Any, score_thr: float) -> np.ndarray:
        # A barely trained head can turn a box inside out, on which the visualizer fails.
        boxes, sample = sample.pred_instances.bboxes, sample.clone()
        sample.pred_instances = sample.pred_instances[(boxes[:, :2] <= boxes[:, 2:]).all(dim=1)]
        visualizer.add_datasample(
            "result", image, sample, draw_gt="gt_instances" in sample, pred_score_thr=score_thr
        )
        return visualizer.get_image()

    def describe(self, sample: Any, classes: Sequence[str], stem: Path) -> dict[str, Any]:
        found = sample.pred_instances
        rows = zip(found.labels.tolist(), found.scores.tolist(), found.bboxes.tolist(), strict=True)
        detections = [
            dict(**named_class(label, classes), score=score, box=box) for label, score, box in rows
        ]
        for detection, mask in zip(detections, found.get("masks", ()), strict=False):
            runs = encode_mask(np.asfortranarray(mask.cpu().numpy(), dtype=np.uint8))
            detection["mask"] = dict(runs, counts=runs["counts"].decode())
        return dict(detections=detections)


def _coco_content(dataset: ConfigDict) -> Annotations | None:
    if type_name(dataset) not in _COCO_TYPES:
        return None
    return peek(describe_dataset(dataset).ann_file, dataset.get("backend_args"))
