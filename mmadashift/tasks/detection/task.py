"""The detection task."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from pycocotools.mask import encode as encode_mask
from torch import Tensor

from ...errors import InputError
from ..base import BenchmarkInput, Task, named_class
from .classes import adopt_annotated_classes, adopt_trained_classes


class Detection(Task):
    title = "Object Detection"
    scope = "mmdet"
    visualizer_type = "DetLocalVisualizer"
    benchmark_input = BenchmarkInput(2, 2, (800, 1333))
    usual_metrics = ("coco/bbox_mAP",)
    fraction_prefixes = ("coco/",)

    def adopt_annotated_classes(self, cfg: Config) -> None:
        adopt_annotated_classes(cfg)

    def adopt_trained_classes(self, cfg: Config, read: Callable[[], dict[str, Any]]) -> None:
        adopt_trained_classes(cfg, read)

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
