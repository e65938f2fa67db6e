"""The KITTI-Materials loss: cross-entropy with class weights measured on the training crops."""

import logging
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn

from ...datasets.random_state import private_random_state
from ...errors import InputError


class BalancedCrossEntropyLoss(nn.Module):
    """Weighs class c by 1 / ln(1.02 + its share of pixels), and divides by the summed weights.

    Classes weigh the same until ClassBalanceHook has measured the shares. mmseg's
    CrossEntropyLoss cannot serve: with class weights it fails on ignored pixels.
    """

    loss_name = "loss_ce"

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        self.class_weight: Tensor | None
        self.register_buffer("class_weight", None, persistent=False)

    def set_pixel_counts(self, counts: Tensor) -> None:
        self.class_weight = 1 / torch.log(1.02 + counts / counts.sum())

    def forward(
        self, logits: Tensor, label: Tensor, weight: Tensor | None = None, ignore_index: int = 255
    ) -> Tensor:
        is_stray = (label != ignore_index) & ((label < 0) | (label >= logits.shape[1]))
        if is_stray.any():
            raise InputError(
                f"A mask holds the value {label[is_stray][0]}. Masks must hold class indices below "
                f"{logits.shape[1]}, or {ignore_index} for ignored pixels."
            )
        return self.of_checked(logits, label, weight, ignore_index)

    def of_checked(
        self, logits: Tensor, label: Tensor, weight: Tensor | None, ignore_index: int
    ) -> Tensor:
        """The loss of labels that are known to be valid. It does not wait for the device."""
        # Not functional.cross_entropy: torch lists its last step as not deterministic on CUDA.
        classes = torch.arange(logits.shape[1], device=label.device)[:, None, None]
        is_true = label[:, None] == classes
        losses = -torch.where(is_true, logits.float().log_softmax(dim=1), 0).sum(dim=1)
        labelled = label != ignore_index
        pixel_weight = labelled.float() if weight is None else labelled * weight
        if self.class_weight is not None:
            pixel_weight = pixel_weight * self.class_weight[label * labelled]
        return self.loss_weight * (losses * pixel_weight).sum() / pixel_weight.sum().clamp(min=1e-6)


class ClassBalanceHook(Hook):
    """Measures the pixel shares for every BalancedCrossEntropyLoss before training.

    Args:
        max_images: A larger data set is sampled evenly.
    """

    def __init__(self, max_images: int = 1000) -> None:
        self.max_images = max_images

    def before_train(self, runner: Runner) -> None:
        losses = [m for m in runner.model.modules() if isinstance(m, BalancedCrossEntropyLoss)]
        if not losses:
            return
        dataset = runner.train_dataloader.dataset
        head = getattr(runner.model, "module", runner.model).decode_head
        classes = dataset.metainfo.get("classes")
        if classes and len(classes) != head.num_classes:
            raise InputError(
                f"The data set has {len(classes)} classes, but the model has {head.num_classes}. "
                f"Add --cfg-options model.decode_head.num_classes={len(classes)}."
            )
        indices = np.linspace(0, len(dataset) - 1, min(len(dataset), self.max_images), dtype=int)
        logging.getLogger("mmadashift").info(
            f"Measuring class shares on {len(indices)} training crops."
        )
        counts = torch.zeros(head.num_classes, dtype=torch.long)
        with private_random_state():
            for index in indices.tolist():
                counts += _count_pixels(dataset[index]["data_samples"], head)
        if not counts.any():
            raise InputError(f"Every training pixel has the ignored label {head.ignore_index}.")
        for loss in losses:
            loss.set_pixel_counts(counts.to(next(head.parameters()).device))


def _count_pixels(sample: Any, head: Any) -> Tensor:
    label = sample.gt_sem_seg.data
    counts = torch.bincount(label[label != head.ignore_index], minlength=head.num_classes)
    if len(counts) > head.num_classes:
        raise InputError(
            f"{sample.get('seg_map_path')} holds the value {len(counts) - 1}. Masks must hold "
            f"class indices below {head.num_classes}, or {head.ignore_index} for ignored pixels."
        )
    return counts
