"""The classification task, on mmpretrain."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from mmengine.config import Config, ConfigDict
from PIL import Image
from torch import Tensor

from ...config_parts import (
    SPLITS,
    all_datasets,
    dataset_configs,
    describe_dataset,
    dicts_in,
    metric_configs,
    type_name,
)
from ...datasets.image_files import IMAGE_SUFFIXES
from ...datasets.layouts.class_folders import class_folders, read_class_folders
from ...datasets.layouts.listing import Listing
from ..base import BenchmarkInput, Task
from ..batched import BatchedLoss
from ..image_sizes import no_size_to_change, scale_steps, sides_of, size_option, sized_steps
from ..reports.figures import Tally
from ..reports.observations import ClassObservation, Observation
from ..results.base import Result
from ..results.classification import ClassificationResult
from ..results.legend import Legend
from .class_accuracy import ClassAccuracy

_CUSTOM_TYPES = ("CustomDataset", "CheckedClassDataset")


class Classification(Task):
    title = "Image Classification"
    hub_tag = "image-classification"
    scope = "mmpretrain"
    benchmark_input = BenchmarkInput(16, 128, (224, 224))
    usual_metrics = ("accuracy/top1",)
    folder_type = "ClassificationFolder"
    unit = "images"
    report_score = "Top-1"

    def suits_layout(self, dataset: ConfigDict) -> bool:
        """ImageNet's layout is that of any class folders, so its number of classes tells."""
        described = describe_dataset(dataset)
        place = described.data_prefix.get("img_path")
        if getattr(described, "download", False):
            # Such a type would fetch its archive into a folder of images.
            files = Listing(Path(dataset.data_root)).walk("")
            return not any(file.lower().endswith(IMAGE_SUFFIXES) for file in files)
        if described.ann_file or dataset.get("metainfo") or not (place and Path(place).is_dir()):
            return True
        expected = dataset.get("num_classes") or len(described.metainfo.get("classes") or ())
        return expected in (0, len(class_folders(place)))

    def adapt_to_folder(self, cfg: Config) -> None:
        """CIFAR's pipelines expect decoded images of one size."""
        crop = size_option(sized_steps(cfg, "train"), "crop_size") or 32
        for dataset in all_datasets(cfg):
            steps = [step for step in dataset.pipeline if not type_name(step).startswith("Load")]
            if not _resizes(steps):
                steps.insert(0, dict(type="Resize", scale=crop))
            dataset.pipeline = [dict(type="LoadImageFromFile"), *steps]

    def takes_classes_from_data(self, dataset: ConfigDict) -> bool:
        is_in_folders = type_name(dataset) in _CUSTOM_TYPES and not dataset.get("ann_file")
        return super().takes_classes_from_data(dataset) or (
            is_in_folders and dataset.get("with_label", True)
        )

    def classes_in(self, dataset: ConfigDict) -> list[str] | None:
        if type_name(dataset) == self.folder_type:
            return read_class_folders(dataset.data_root).classes
        is_open = self.takes_classes_from_data(dataset)
        return class_folders(describe_dataset(dataset).img_prefix) if is_open else None

    def heads(self, cfg: Config) -> list[tuple[str, ConfigDict]]:
        """The classes of a self-supervised model are not the data's."""
        kind = str(cfg.model.get("stock_type") or cfg.model.get("type"))
        return super().heads(cfg) if "Classifier" in kind else []

    def set_class_count(self, cfg: Config, count: int) -> None:
        super().set_class_count(cfg, count)
        if (cfg.get("data_preprocessor") or {}).get("num_classes"):
            cfg.data_preprocessor.num_classes = count

    def fit_to_classes(self, cfg: Config, count: int) -> None:
        """Top-5 of five classes is 100 for any model, and of fewer an error."""
        metrics = [each for split in ("val", "test") for each in metric_configs(cfg, split)]
        for part in (*metrics, cfg.model.get("head") or {}):
            ranks = part.get("topk")
            ranks = [ranks] if isinstance(ranks, int) else ranks or []
            if any(rank >= count for rank in ranks):
                part["topk"] = tuple(rank for rank in ranks if rank < count) or (1,)

    def set_image_size(self, cfg: Config, size: int) -> None:
        """The side of the network's input."""
        testing = sized_steps(cfg, "test")
        if not (before := size_option(testing, "crop_size") or size_option(testing, "scale")):
            raise no_size_to_change(cfg)
        factor = size / sides_of(before)[1]
        for split in SPLITS:
            scale_steps(sized_steps(cfg, split), factor, factor)
        # CIFAR's crops are of the image as it is.
        for dataset in dataset_configs(cfg, "train"):
            if factor != 1 and not _resizes(dataset.pipeline):
                dataset.pipeline.insert(1, dict(type="Resize", scale=size))
        if "img_size" in cfg.model.get("backbone", {}):
            cfg.model.backbone.img_size = size

    def count_labels(self, dataset: Any) -> Counter[int] | None:
        labels = [dataset.get_data_info(index).get("gt_label") for index in range(len(dataset))]
        return (
            Counter(map(int, labels))
            if all(isinstance(each, Integral) for each in labels)
            else None
        )

    def draw_labels(
        self, legend: Legend, image: np.ndarray, dataset: Any, index: int
    ) -> tuple[Image.Image, str]:
        labels = np.ravel(dataset.get_data_info(index).get("gt_label", [])).tolist()
        return ClassificationResult(mmcv.imrescale(image, (320, 320)), legend, labels).draw(), ""

    def add_class_table(self, evaluator: Any) -> None:
        if any(type(each).__name__ == "Accuracy" for each in getattr(evaluator, "metrics", ())):
            evaluator.metrics.append(ClassAccuracy())
            evaluator.metrics[-1].dataset_meta = evaluator.dataset_meta

    def batched_loss(self, model: Any, few_shapes: bool) -> BatchedLoss:
        from .batched_loss import ClassificationLoss

        return ClassificationLoss(model)

    def raw_outputs(self, model: Any, images: Tensor) -> dict[str, Tensor]:
        return dict(logits=model(images, mode="tensor"))

    def result_of(
        self, sample: Any, image: np.ndarray, legend: Legend, score_thr: float | None = None
    ) -> Result:
        scores, labels = sample.pred_score.topk(min(5, len(sample.pred_score)))
        return ClassificationResult(image, legend, labels.tolist(), scores.tolist())

    def observe(
        self, sample: Any, instances: Callable[[], Mapping[str, Any]]
    ) -> Observation | None:
        labels = [sample.get(key) for key in ("gt_label", "pred_label")]
        if any(each is None or each.numel() != 1 for each in labels) or "pred_score" not in sample:
            return None
        label, scores = int(labels[0]), sample.pred_score.float().cpu()
        return ClassObservation(label, scores) if 0 <= label < len(scores) else None

    def score_of(self, tally: Tally) -> float:
        return tally.accuracy()

    def truth_of(self, sample: Any, image: np.ndarray, legend: Legend) -> Result | None:
        if "gt_label" not in sample:
            return None
        return ClassificationResult(image, legend, sample.gt_label.tolist())


def _resizes(steps: Any) -> bool:
    return any(re.search("Resize|EfficientNet", type_name(step)) for _, step in dicts_in(steps))
