"""The segmentation task."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.config import Config, ConfigDict
from mmengine.structures import BaseDataElement, PixelData
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ...datasets.layouts.mask_pairs import read_mask_pairs
from ...datasets.locations import (
    SPLITS,
    all_datasets,
    dicts_in,
    metric_configs,
    pipeline_steps,
    type_name,
)
from ...datasets.masks import ignore_index_for
from ...errors import InputError
from ...files import writing
from ..base import BenchmarkInput, Task, named_class
from ..image_sizes import no_size_to_change, scale_steps, scaled, sides_of, size_option, sized_steps

# A segmentor takes the whole image, at some kilobytes a pixel. Larger ones are shrunk to this.
MAX_PIXELS_AT_ONCE = 2048 * 2048


class Segmentation(Task):
    title = "Semantic Segmentation"
    scope = "mmseg"
    visualizer_type = "SegLocalVisualizer"
    benchmark_input = BenchmarkInput(2, 6, (512, 512))
    usual_metrics = ("mIoU_all", "mIoU")
    folder_type = "SegmentationFolder"
    unit = "pixels"
    further_files = ("_labels.png",)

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
        if not (crop := size_option(training, "crop_size")):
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
        self, visualizer: Any, image: np.ndarray, dataset: Any, index: int
    ) -> tuple[np.ndarray, str]:
        loaders = [step for step in dataset.pipeline.transforms if getattr(step, "with_seg", False)]
        labels = loaders[0](dataset.get_data_info(index))["gt_seg_map"].astype(np.int64)
        scale = 480 / max(image.shape[:2])
        small = mmcv.imrescale(labels.astype(np.uint16), scale, interpolation="nearest")
        sample = BaseDataElement(
            gt_sem_seg=PixelData(data=torch.from_numpy(small.astype(np.int64))[None])
        )
        return self.draw(visualizer, mmcv.imrescale(image, scale), sample, 0), ""

    def working_image(self, rgb: np.ndarray) -> np.ndarray | None:
        share = MAX_PIXELS_AT_ONCE / (rgb.shape[0] * rgb.shape[1])
        return mmcv.imrescale(rgb, share**0.5, interpolation="area") if share < 1 else None

    def restore_size(self, sample: Any, height: int, width: int) -> None:
        labels = sample.pred_sem_seg.data[0].cpu().numpy().astype(np.int16)
        enlarged = mmcv.imresize(labels, (width, height), interpolation="nearest")
        sample.pred_sem_seg = PixelData(data=torch.from_numpy(enlarged)[None])

    def raw_outputs(self, model: Any, images: Tensor) -> dict[str, Tensor]:
        logits = model(images, mode="tensor")
        resize = dict(mode="bilinear", align_corners=model.align_corners)
        return dict(logits=functional.interpolate(logits, images.shape[2:], **resize))

    def draw(self, visualizer: Any, image: np.ndarray, sample: Any, score_thr: float) -> np.ndarray:
        meta = visualizer.dataset_meta
        visualizer.alpha = 0.6
        if "pred_sem_seg" in sample:
            sample.pred_sem_seg.data = sample.pred_sem_seg.data.long()
        panels = [
            visualizer._draw_sem_seg(image, sample.get(key), meta["classes"], meta["palette"])
            for key in ("gt_sem_seg", "pred_sem_seg")
            if key in sample
        ]
        return np.concatenate(panels, axis=1)

    def describe(self, sample: Any, classes: Sequence[str], stem: Path) -> dict[str, Any]:
        # A head with one output gives floats.
        labels = sample.pred_sem_seg.data[0].long().cpu().numpy()
        mask = Path(f"{stem}{self.further_files[0]}")
        depth = np.uint8 if len(classes) <= 256 else np.uint16
        with writing(mask) as partial:
            Image.fromarray(labels.astype(depth)).save(partial, "png")
        present, pixels = np.unique(labels, return_counts=True)
        return dict(
            mask=mask.name,
            classes=[
                dict(**named_class(label, classes), pixels=count)
                for label, count in zip(present.tolist(), pixels.tolist(), strict=True)
            ],
        )
