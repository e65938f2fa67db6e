"""Runs a trained model of any task on single images."""

import logging
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate

from ..datasets.locations import dataset_configs
from ..errors import InputError
from .trained_model import TrainedModel

logger = logging.getLogger("mmadashift")
# What the packing steps put into a sample in place of annotations that were not loaded.
_EMPTY_ANNOTATIONS = ("gt_instances", "ignored_instances")


class Predictor:
    """The config's test pipeline before a trained model."""

    def __init__(self, trained: TrainedModel) -> None:
        cfg = trained.cfg
        datasets = dataset_configs(cfg, "test")
        if not datasets:
            raise InputError(f"{cfg.filename} has no test_dataloader to take a pipeline from.")
        steps = [s for s in datasets[0].pipeline if not str(s["type"]).endswith("LoadAnnotations")]
        self.pipeline = Compose(steps)
        self.model, self.task = trained.model, trained.task

    def __call__(self, path: Path, rgb: np.ndarray) -> Any:
        """`rgb` is the decoded file."""
        if (small := self.task.working_image(rgb)) is None:
            return self._run(self.pipeline(dict(img_path=str(path), img_id=0)))
        logger.info(f"{path} is processed at {small.shape[1]}×{small.shape[0]}.")
        shapes = dict(img_shape=small.shape[:2], ori_shape=small.shape[:2])
        after_loading = Compose(self.pipeline.transforms[1:])
        sample = self._run(after_loading(dict(shapes, img_path=str(path), img=mmcv.rgb2bgr(small))))
        self.task.restore_size(sample, *rgb.shape[:2])
        return sample

    @torch.no_grad()
    def _run(self, packed: dict[str, Any]) -> Any:
        batch = pseudo_collate([packed])
        (sample,) = self.model.test_step(batch)
        for key in _EMPTY_ANNOTATIONS:
            if key in sample:
                delattr(sample, key)
        return sample
