"""The detection task. Its methods import mmdet, which the other tasks do without."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import mmcv
import numpy as np
from mmengine.config import Config, ConfigDict
from PIL import Image
from torch import Tensor

from ...config_parts import (
    SPLITS,
    dataset_configs,
    describe_dataset,
    dicts_in,
    metric_configs,
    type_name,
)
from ...datasets.coco_annotations import most_objects, peek
from ...datasets.coco_tidying import Annotations
from ...datasets.layouts.boxes import read_boxes
from ...errors import InputError
from ...known_code import inherits
from ..base import PIXELS_AT_ONCE, BenchmarkInput, Decoder, Task
from ..batched import BatchedLoss
from ..image_sizes import no_size_to_change, scale_steps, sides_of, size_option, sized_steps
from ..reports.figures import Tally
from ..reports.observations import BoxObservation, Observation
from ..results.base import Result
from ..results.detection import DetectionResult
from ..results.legend import Legend

# In pixels. The finest level of most detectors has cells of 8, and anchors of 24 or more.
_SMALLEST_OBJECT = 12
_COCO_TYPES = ("CocoDataset", "CheckedCocoDataset")
# The options that limit how many boxes of an image get through.
_CAPS = ("max_per_img", "max_per_image", "nms_pre", "topk")


class Detection(Task):
    title = "Object Detection"
    hub_tag = "object-detection"
    scope = "mmdet"
    benchmark_input = BenchmarkInput(2, 2, (800, 1333))
    usual_metrics = ("coco/bbox_mAP",)
    fraction_prefixes = ("coco/",)
    folder_type = "DetectionFolder"
    unit = "boxes"
    fewest_classes = 1
    always_fits_head = True
    report_score = "AP50"
    has_threshold = True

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

    def warn_of_data(self, cfg: Config, dataset: Any) -> str | None:
        """Say so if most objects are too small to be found, once an image has been resized."""
        if not (scale := size_option(sized_steps(cfg, "val") or sized_steps(cfg, "test"), "scale")):
            return None
        (long, short), sizes = sides_of(scale), []
        for item in map(dataset.get_data_info, range(0, len(dataset), len(dataset) // 2000 + 1)):
            sides = item.get("width"), item.get("height")
            boxes = [each["bbox"] for each in item.get("instances", ()) if "bbox" in each]
            factor = min(long / max(sides), short / min(sides)) if all(sides) else math.nan
            sizes += [factor * math.sqrt((x2 - x1) * (y2 - y1)) for x1, y1, x2, y2 in boxes]
        if not (sizes and (median := float(np.median(sizes))) < _SMALLEST_OBJECT):
            return None
        enough = 32 * math.ceil(long * 2 * _SMALLEST_OBJECT / median / 32)
        return (
            f"Half the objects are smaller than {median:.1f} pixels at the model's input size, "
            f"which is too small to find. --image-size {enough} would do"
            + (", or less if you cut the images into tiles." if enough > 2048 else ".")
        )

    def draw_labels(
        self, legend: Legend, image: np.ndarray, dataset: Any, index: int
    ) -> tuple[Image.Image, str]:
        found = dataset.get_data_info(index)["instances"]
        boxes = np.array([each["bbox"] for each in found]).reshape(-1, 4)
        labels = np.array([each["bbox_label"] for each in found])
        # At the sheet's size, so that the names can be read.
        scale = 400 / max(image.shape[:2])
        truth = DetectionResult(mmcv.imrescale(image, scale), legend, scale * boxes, labels)
        return truth.draw(), f"{len(found)} boxes"

    def most_pixels(self, model: Any) -> int | None:
        """A limit for a detector with masks, since each of a hundred has the image's size."""
        has_masks = any("mask" in name for name, _ in model.named_modules())
        return PIXELS_AT_ONCE if has_masks else None

    def batched_loss(self, model: Any, few_shapes: bool) -> BatchedLoss:
        from .retina_loss import RetinaLoss

        return RetinaLoss(model, few_shapes)

    def predicts_apart(self, model: Any) -> bool:
        from mmdet.models import SingleStageDetector, TwoStageDetector

        kinds = (SingleStageDetector, TwoStageDetector)
        return any(inherits(model, kind, "forward predict val_step test_step") for kind in kinds)

    def counted_forward(self, model: Any) -> Callable[..., Any]:
        """The whole model, or a two-stage detector up to its neck."""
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

    def decoder(self, model: Any) -> Decoder | None:
        from .decoding import BoxDecoder

        return BoxDecoder(model.bbox_head)

    def result_of(
        self, sample: Any, image: np.ndarray, legend: Legend, score_thr: float | None = None
    ) -> Result:
        found = sample.pred_instances.cpu().numpy()
        stretch = np.tile(np.divide(image.shape[:2], sample.ori_shape[:2])[::-1], 2)
        boxes, outlines = found.bboxes * stretch, found.get("masks")
        return DetectionResult(
            image, legend, boxes, found.labels, found.scores, outlines, score_thr
        )

    def observe(
        self, sample: Any, instances: Callable[[], Mapping[str, Any]]
    ) -> Observation | None:
        found, objects = sample.get("pred_instances", ()), instances().get(sample.get("img_path"))
        if objects is None or "bboxes" not in found or "labels" not in found:
            return None
        # Rotated boxes have five numbers, and a model that is given text has its own labels.
        is_plain = isinstance(found.bboxes, Tensor) and found.bboxes.shape[1:] == (4,)
        if not is_plain or "text" in sample or not all("bbox" in each for each in objects):
            return None
        parts = (found.bboxes.float(), found.scores.float(), found.labels)
        return BoxObservation(objects, *(each.cpu().numpy() for each in parts))

    def score_of(self, tally: Tally) -> float:
        return tally.mean_average_precision()

    def truth_of(self, sample: Any, image: np.ndarray, legend: Legend) -> Result | None:
        if "bboxes" not in (truth := sample.get("gt_instances", ())):
            return None
        boxes = getattr(truth.bboxes, "tensor", truth.bboxes).cpu().numpy()
        outlines = truth.masks.to_ndarray() if "masks" in truth else None
        return DetectionResult(image, legend, boxes, truth.labels.cpu().numpy(), None, outlines)


def _coco_content(dataset: ConfigDict) -> Annotations | None:
    if type_name(dataset) not in _COCO_TYPES:
        return None
    return peek(describe_dataset(dataset).ann_file, dataset.get("backend_args"))
