"""Runs a trained model of any task on single images."""

from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.logging import print_log
from mmengine.structures import PixelData

from ..datasets.locations import dataset_configs
from ..errors import InputError
from .trained_model import TrainedModel

# A segmentor takes the whole image, at some kilobytes a pixel. Larger ones are shrunk to this.
MAX_SEGMENTED_PIXELS = 2048 * 2048
# What the packing steps put into a sample in place of annotations that were not loaded.
_EMPTY_ANNOTATIONS = ("gt_instances", "ignored_instances")


class Predictor:
    """The config's test pipeline before a trained model."""

    def __init__(self, cfg: Config, trained: TrainedModel) -> None:
        datasets = dataset_configs(cfg, "test")
        if not datasets:
            raise InputError(f"{cfg.filename} has no test_dataloader to take a pipeline from.")
        steps = [s for s in datasets[0].pipeline if not str(s["type"]).endswith("LoadAnnotations")]
        self.pipeline = Compose(steps)
        self.is_segmentor = cfg.default_scope == "mmseg"
        self.model = trained.model

    def __call__(self, path: Path, rgb: np.ndarray) -> Any:
        """`rgb` is the decoded file."""
        height, width = rgb.shape[:2]
        if not self.is_segmentor or height * width <= MAX_SEGMENTED_PIXELS:
            return self._run(self.pipeline(dict(img_path=str(path), img_id=0)))
        small = mmcv.imrescale(
            rgb, (MAX_SEGMENTED_PIXELS / (height * width)) ** 0.5, interpolation="area"
        )
        print_log(f"{path} is segmented at {small.shape[1]}×{small.shape[0]}.", "current")
        shapes = dict(img_shape=small.shape[:2], ori_shape=small.shape[:2])
        after_loading = Compose(self.pipeline.transforms[1:])
        sample = self._run(after_loading(dict(shapes, img_path=str(path), img=mmcv.rgb2bgr(small))))
        labels = sample.pred_sem_seg.data[0].cpu().numpy().astype(np.int16)
        enlarged = mmcv.imresize(labels, (width, height), interpolation="nearest")
        sample.pred_sem_seg = PixelData(data=torch.from_numpy(enlarged)[None])
        return sample

    @torch.no_grad()
    def _run(self, packed: dict[str, Any]) -> Any:
        batch = pseudo_collate([packed])
        (sample,) = self.model.test_step(batch)
        for key in _EMPTY_ANNOTATIONS:
            if key in sample:
                delattr(sample, key)
        return sample
