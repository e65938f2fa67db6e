"""The loss of our segmentation head for a whole batch at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from mmseg.models import EncoderDecoder, SegDataPreProcessor
from torch import Tensor
from torch.nn import functional

from ..batched import (
    BatchedLoss,
    ImageStacker,
    Stack,
    Tensors,
    preprocessed,
    require,
    require_stock,
)
from .bilinear import RepeatableBilinear, RepeatableSegformerHead
from .class_balance import BalancedCrossEntropyLoss

_MODEL_METHODS = "forward loss _forward _decode_head_forward_train"


@dataclass(frozen=True)
class MaskStacker:
    images: ImageStacker
    num_classes: int
    ignore_index: int
    pad_value: int

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Stack] | None:
        stacks = self.images(batch)
        if stacks is None or not all("gt_sem_seg" in each for each in batch["data_samples"]):
            return None
        masks = [each.gt_sem_seg.data for each in batch["data_samples"]]
        for mask, image in zip(masks, batch["inputs"], strict=True):
            if mask.shape != (1, *image.shape[1:]) or not self._has_only_labels(mask):
                return None
        fits_a_byte = self.num_classes <= 256 and 0 <= self.ignore_index < 256
        shape, dtype = (
            (1, *stacks["images"].row_shape[1:]),
            torch.uint8 if fits_a_byte else torch.long,
        )
        return stacks | dict(masks=Stack(masks, shape, dtype, self.pad_value))

    def _has_only_labels(self, mask: Tensor) -> bool:
        values = mask.numpy()
        is_label = ((values >= 0) & (values < self.num_classes)) | (values == self.ignore_index)
        return not mask.is_floating_point() and bool(is_label.all())


class SegmentationLoss(BatchedLoss):
    def __init__(self, model: Any) -> None:
        require_stock(model, EncoderDecoder, _MODEL_METHODS, "segmentor")
        head, preprocessor = model.decode_head, model.data_preprocessor
        require_stock(head, RepeatableSegformerHead, "loss loss_by_feat _stack_batch_gt", "head")
        require_stock(head.loss_decode, BalancedCrossEntropyLoss, "forward", "loss")
        require_stock(preprocessor, SegDataPreProcessor, "forward", "preprocessor")
        require(not model.with_auxiliary_head, "the model has an auxiliary head")
        require(head.sampler is None, "the head has a sampler")
        require(preprocessor.batch_augments is None, "the preprocessor has batch_augments")
        padding, size, divisor = (
            preprocessor.seg_pad_val,
            preprocessor.size,
            preprocessor.size_divisor,
        )
        require((size is None) != (divisor is None), "the preprocessor has no one size to pad to")
        is_label = padding == head.ignore_index or 0 <= padding < head.out_channels
        require(is_label, "seg_pad_val is neither a class nor ignored")
        self.model, self.head = model, head
        self.bypassed = [model, preprocessor, head.loss_decode]
        images = ImageStacker(divisor) if size is None else ImageStacker(least=tuple(size[-2:]))
        self.stacker = MaskStacker(images, head.out_channels, head.ignore_index, padding)

    def __call__(self, tensors: Tensors) -> dict[str, Tensor]:
        head, preprocessor = self.head, self.model.data_preprocessor
        images = preprocessed(tensors, preprocessor, preprocessor.pad_val)
        labels = tensors["masks"][:, 0].long()
        logits = self.model(images, mode="tensor").float()
        with RepeatableBilinear():
            logits = functional.interpolate(
                logits, labels.shape[1:], mode="bilinear", align_corners=head.align_corners
            )
        is_labelled, tiny = labels != head.ignore_index, torch.finfo(torch.float32).eps
        hits = ((logits.argmax(1) == labels) & is_labelled).sum()
        loss = head.loss_decode.of_checked(logits, labels, None, head.ignore_index)
        return {
            f"decode.{head.loss_decode.loss_name}": loss,
            "decode.acc_seg": 100 * (hits + tiny) / (is_labelled.sum() + tiny),
        }
