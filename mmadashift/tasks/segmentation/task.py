"""The segmentation task."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.config import Config, ConfigDict
from mmengine.structures import PixelData
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ...config_parts import (
    SPLITS,
    all_datasets,
    dicts_in,
    metric_configs,
    pipeline_steps,
    type_name,
)
from ...datasets.layouts.mask_pairs import read_mask_pairs
from ...datasets.masks import ignore_index_for
from ...errors import InputError
from ...known_code import inherits
from ..base import PIXELS_AT_ONCE, BenchmarkInput, Task
from ..batched import BatchedLoss
from ..image_sizes import no_size_to_change, scale_steps, scaled, sides_of, size_option, sized_steps
from ..reports.figures import Tally
from ..reports.observations import MaskObservation, Observation
from ..results.base import Result
from ..results.legend import Legend
from ..results.segmentation import LABELS_FILE, SegmentationResult
from .enlarging import enlarged_labels

# A segmentor's output has a float for each class and pixel.
_LOGITS_AT_ONCE = 32 * PIXELS_AT_ONCE


class Segmentation(Task):
    title = "Semantic Segmentation"
    hub_tag = "image-segmentation"
    scope = "mmseg"
    benchmark_input = BenchmarkInput(2, 6, (512, 512))
    usual_metrics = ("mIoU_all", "mIoU")
    folder_type = "SegmentationFolder"
    unit = "pixels"
    report_score = "mIoU"
    further_files = (LABELS_FILE,)

    def adapt_to_folder(self, cfg: Config) -> None:
        for split in SPLITS:
            for step in pipeline_steps(cfg, split):
                step.pop("reduce_zero_label", None)
            metrics = metric_configs(cfg, split)
            if metrics and not all(type_name(each).endswith("IoUMetric") for each in metrics):
                cfg[f"{split}_evaluator"] = dict(type="AllClassIoUMetric")

    def classes_in(self, dataset: ConfigDict) -> list[str] | None:
        is_open = self.takes_classes_from_data(dataset)
        return read_mask_pairs(dataset.data_root).classes if is_open else None

    def fit_to_classes(self, cfg: Config, count: int) -> None:
        for path, head in self.heads(cfg):
            losses = [type_name(loss) for _, loss in dicts_in(head.get("loss_decode"))]
            if head.get("out_channels") == 1 and (
                count != 2 or "BalancedCrossEntropyLoss" in losses
            ):
                raise InputError(
                    f"{path}.out_channels=1 is for two classes, with a loss such as "
                    "CrossEntropyLoss with use_sigmoid=True. Leave it out otherwise."
                )
        if (ignored := ignore_index_for(count)) == 255:
            return
        # 255 is a class here.
        parts = [head for _, head in self.heads(cfg)] + all_datasets(cfg)
        for split in SPLITS:
            parts += metric_configs(cfg, split)
            parts += [
                step for step in pipeline_steps(cfg, split) if type_name(step) == "RandomCrop"
            ]
        for part in parts:
            part.ignore_index = ignored
        for _, part in dicts_in(
            [cfg.model, cfg.get("data_preprocessor"), cfg.get("train_dataloader")]
        ):
            if "seg_pad_val" in part or type_name(part) in ("SegDataPreProcessor", "RandomRotate"):
                part.seg_pad_val = ignored

    def set_image_size(self, cfg: Config, size: int) -> None:
        """The side of the training crops. Where test images are resized, they follow it."""
        training, testing = sized_steps(cfg, "train"), sized_steps(cfg, "test")
        # A checkpoint's own config has no training, but still pads to the size of its crops.
        padded = (cfg.model.get("data_preprocessor") or {}).get("size")
        if not (
            crop := size_option(training, "crop_size") if cfg.get("train_dataloader") else padded
        ):
            raise no_size_to_change(cfg)
        factor = size / sides_of(crop)[1]
        for split in SPLITS if testing else ():
            scale_steps(sized_steps(cfg, split), factor, factor)
        for step in (step for step in training if "crop_size" in step):
            step.crop_size = (size, size)
        for preprocessor in filter(
            None, (cfg.get("data_preprocessor"), cfg.model.get("data_preprocessor"))
        ):
            if preprocessor.get("size"):
                preprocessor.size = (size, size)
        if (windows := cfg.model.get("test_cfg") or {}).get("mode") == "slide":
            windows.update(
                {key: scaled(windows[key], factor, factor) for key in ("crop_size", "stride")}
            )
        if "img_size" in cfg.model.get("backbone", {}):
            cfg.model.backbone.img_size = (size, size)

    def count_labels(self, dataset: Any) -> Counter[int] | None:
        return getattr(dataset, "pixel_counts", None)

    def draw_labels(
        self, legend: Legend, image: np.ndarray, dataset: Any, index: int
    ) -> tuple[Image.Image, str]:
        loaders = [step for step in dataset.pipeline.transforms if getattr(step, "with_seg", False)]
        labels = loaders[0](dataset.get_data_info(index))["gt_seg_map"]
        return SegmentationResult(mmcv.imrescale(image, (400, 400)), legend, labels).draw(), ""

    def most_pixels(self, model: Any) -> int | None:
        return min(PIXELS_AT_ONCE, _LOGITS_AT_ONCE // model.num_classes)

    def small_answer(self, given: Sequence[int], wanted: Sequence[int], most: int) -> Sequence[int]:
        """The input's own size, at which the logits are not yet interpolated to the image's."""
        return given

    def enlarge(self, model: Any, sample: Any, size: tuple[int, ...]) -> None:
        if (logits := sample.seg_logits.data).shape[1:] == size:
            return
        if len(logits) == 1:
            # mmseg has taken the sigmoid, and compares it with a threshold.
            bar = logits.new_full(logits.shape, model.decode_head.threshold)
            logits = torch.cat([bar, logits]).logit(1e-7)
        del sample.pred_sem_seg
        sample.pred_sem_seg = PixelData(
            data=enlarged_labels(logits, size, model.align_corners)[None]
        )

    def batched_loss(self, model: Any, few_shapes: bool) -> BatchedLoss:
        from .batched_loss import SegmentationLoss

        return SegmentationLoss(model)

    def use_stock_head(self, cfg: Config) -> None:
        stock = dict(
            RepeatableSegformerHead="SegformerHead", BalancedCrossEntropyLoss="CrossEntropyLoss"
        )
        for _, part in dicts_in(cfg.model):
            if type_name(part) in stock:
                part.type = stock[type_name(part)]

    def predicts_apart(self, model: Any) -> bool:
        from mmseg.models import EncoderDecoder

        return inherits(model, EncoderDecoder, "forward predict val_step test_step")

    def raw_outputs(self, model: Any, images: Tensor) -> dict[str, Tensor]:
        logits = model(images, mode="tensor")
        resize = dict(mode="bilinear", align_corners=model.align_corners)
        return dict(logits=functional.interpolate(logits, images.shape[2:], **resize))

    def result_of(
        self, sample: Any, image: np.ndarray, legend: Legend, score_thr: float | None = None
    ) -> Result:
        return SegmentationResult(image, legend, sample.pred_sem_seg.data[0].cpu().numpy())

    def observe(
        self, sample: Any, instances: Callable[[], Mapping[str, Any]]
    ) -> Observation | None:
        if not all(key in sample for key in ("gt_sem_seg", "pred_sem_seg", "seg_logits")):
            return None
        labels, found, logits = (
            sample.get(key).data for key in ("gt_sem_seg", "pred_sem_seg", "seg_logits")
        )
        if labels.shape != found.shape:
            return None
        # mmseg has taken the sigmoid of a single logit.
        shares = torch.cat([1 - logits, logits]) if len(logits) == 1 else logits.float().softmax(0)
        return MaskObservation(labels[0].to(found.device), found[0], shares.amax(0), len(shares))

    def score_of(self, tally: Tally) -> float:
        return tally.mean_iou()

    def truth_of(self, sample: Any, image: np.ndarray, legend: Legend) -> Result | None:
        if "gt_sem_seg" not in sample:
            return None
        return SegmentationResult(image, legend, sample.gt_sem_seg.data[0].cpu().numpy())
