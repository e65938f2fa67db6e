"""What differs between the three tasks: how a result is drawn and written down."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from PIL import Image
from pycocotools.mask import encode as encode_mask

from ..errors import InputError


class Task(ABC):
    scope: str
    visualizer_type: str

    @abstractmethod
    def draw(self, visualizer: Any, image: np.ndarray, sample: Any, score_thr: float) -> np.ndarray:
        """Draw a result, and its ground truth if it has one, on an RGB image."""

    @abstractmethod
    def export(self, sample: Any, classes: Sequence[str], stem: Path) -> dict[str, Any]:
        """Return a result's JSON fields. Further files get names that begin with `stem`."""


class Detection(Task):
    scope = "mmdet"
    visualizer_type = "DetLocalVisualizer"

    def draw(self, visualizer: Any, image: np.ndarray, sample: Any, score_thr: float) -> np.ndarray:
        # A barely trained head can turn a box inside out, on which the visualizer fails.
        boxes, sample = sample.pred_instances.bboxes, sample.clone()
        sample.pred_instances = sample.pred_instances[(boxes[:, :2] <= boxes[:, 2:]).all(dim=1)]
        visualizer.add_datasample(
            "result", image, sample, draw_gt="gt_instances" in sample, pred_score_thr=score_thr
        )
        return visualizer.get_image()

    def export(self, sample: Any, classes: Sequence[str], stem: Path) -> dict[str, Any]:
        found = sample.pred_instances
        rows = zip(found.labels.tolist(), found.scores.tolist(), found.bboxes.tolist(), strict=True)
        detections = [
            dict(**_named(label, classes), score=score, box=box) for label, score, box in rows
        ]
        for detection, mask in zip(detections, found.get("masks", ()), strict=False):
            runs = encode_mask(np.asfortranarray(mask.cpu().numpy(), dtype=np.uint8))
            detection["mask"] = dict(runs, counts=runs["counts"].decode())
        return dict(detections=detections)


class Segmentation(Task):
    scope = "mmseg"
    visualizer_type = "SegLocalVisualizer"

    def draw(self, visualizer: Any, image: np.ndarray, sample: Any, score_thr: float) -> np.ndarray:
        meta = visualizer.dataset_meta
        visualizer.alpha = 0.6
        panels = [
            visualizer._draw_sem_seg(image, sample.get(key), meta["classes"], meta["palette"])
            for key in ("gt_sem_seg", "pred_sem_seg")
            if key in sample
        ]
        return np.concatenate(panels, axis=1)

    def export(self, sample: Any, classes: Sequence[str], stem: Path) -> dict[str, Any]:
        labels = sample.pred_sem_seg.data[0].cpu().numpy()
        mask = stem.with_name(f"{stem.name}_labels.png")
        Image.fromarray(labels.astype(np.uint8 if len(classes) <= 256 else np.uint16)).save(mask)
        present, pixels = np.unique(labels, return_counts=True)
        return dict(
            mask=mask.name,
            classes=[
                dict(**_named(label, classes), pixels=count)
                for label, count in zip(present.tolist(), pixels.tolist(), strict=True)
            ],
        )


class Classification(Task):
    scope = "mmpretrain"
    visualizer_type = "UniversalVisualizer"

    def draw(self, visualizer: Any, image: np.ndarray, sample: Any, score_thr: float) -> np.ndarray:
        # The text needs room.
        resize = 224 if min(image.shape[:2]) < 224 else None
        return visualizer.visualize_cls(image, sample, resize=resize)

    def export(self, sample: Any, classes: Sequence[str], stem: Path) -> dict[str, Any]:
        scores, labels = sample.pred_score.topk(min(5, len(sample.pred_score)))
        return dict(
            top_classes=[
                dict(**_named(label, classes), score=score)
                for label, score in zip(labels.tolist(), scores.tolist(), strict=True)
            ]
        )


def _named(label: int, classes: Sequence[str]) -> dict[str, Any]:
    if label >= len(classes):
        raise InputError(
            f"The model predicts class {label}, but its data set names {len(classes)} classes. "
            "Train it with num_classes set to that number."
        )
    return dict(label=label, name=classes[label])


TASKS = {task.scope: task for task in (Detection(), Segmentation(), Classification())}


def task_of(cfg: Config) -> Task:
    scope = cfg.get("default_scope")
    if scope not in TASKS or "model" not in cfg:
        raise InputError(
            f"{cfg.filename} is not a whole config: it needs a model, and a default_scope "
            f"among {', '.join(TASKS)}."
        )
    return TASKS[scope]
