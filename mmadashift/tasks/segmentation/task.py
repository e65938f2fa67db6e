"""The segmentation task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.structures import PixelData
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ..base import BenchmarkInput, Task, named_class

# A segmentor takes the whole image, at some kilobytes a pixel. Larger ones are shrunk to this.
MAX_PIXELS_AT_ONCE = 2048 * 2048


class Segmentation(Task):
    title = "Semantic Segmentation"
    scope = "mmseg"
    visualizer_type = "SegLocalVisualizer"
    benchmark_input = BenchmarkInput(2, 6, (512, 512))
    usual_metrics = ("mIoU_all", "mIoU")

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
        panels = [
            visualizer._draw_sem_seg(image, sample.get(key), meta["classes"], meta["palette"])
            for key in ("gt_sem_seg", "pred_sem_seg")
            if key in sample
        ]
        return np.concatenate(panels, axis=1)

    def describe(self, sample: Any, classes: Sequence[str], stem: Path) -> dict[str, Any]:
        labels = sample.pred_sem_seg.data[0].cpu().numpy()
        mask = stem.with_name(f"{stem.name}_labels.png")
        Image.fromarray(labels.astype(np.uint8 if len(classes) <= 256 else np.uint16)).save(mask)
        present, pixels = np.unique(labels, return_counts=True)
        return dict(
            mask=mask.name,
            classes=[
                dict(**named_class(label, classes), pixels=count)
                for label, count in zip(present.tolist(), pixels.tolist(), strict=True)
            ],
        )
