"""RetinaNet's loss for a whole batch at once."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.models import (
    AnchorHead,
    DetDataPreprocessor,
    FocalLoss,
    L1Loss,
    SingleStageDetector,
    SmoothL1Loss,
)
from mmdet.models.task_modules import (
    AnchorGenerator,
    BboxOverlaps2D,
    DeltaXYWHBBoxCoder,
    MaxIoUAssigner,
    PseudoSampler,
)
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torch.nn import functional

from ...ops.precision import without_autocast
from ..batched import (
    BatchedLoss,
    ImageStacker,
    Stack,
    Tensors,
    preprocessed,
    require,
    require_stock,
    rounded_up,
    within,
)
from .assignment import BOXES_AT_ONCE, Anchors, Assignment, assign

_HEAD_METHODS = "loss loss_by_feat loss_by_feat_single get_anchors get_targets _get_targets_single"
_ANCHOR_METHODS = "grid_priors single_level_grid_priors valid_flags single_level_valid_flags"


@dataclass(frozen=True)
class BoxStacker:
    images: ImageStacker
    num_classes: int
    has_crowds: bool
    # Boxes are padded to a multiple of this.
    room: int

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Stack] | None:
        if (stacks := self.images(batch)) is None:
            return None
        objects = [each.get("gt_instances", ()) for each in batch["data_samples"]]
        if not all("bboxes" in each and "labels" in each for each in objects):
            return None
        labels = [each.labels for each in objects]
        if not all(0 <= label < self.num_classes for label in torch.cat(labels).tolist()):
            return None
        boxes = dict(boxes=self._stack(objects))
        if self.has_crowds:
            crowds = [each.get("ignored_instances", ()) for each in batch["data_samples"]]
            boxes["crowds"] = self._stack(crowds)
        if any(row.shape[1:] != (4,) for each in boxes.values() for row in each.rows):
            return None
        padded = Stack(labels, boxes["boxes"].row_shape[:1], torch.long, fill=-1)
        return stacks | boxes | dict(labels=padded)

    def _stack(self, instances: Sequence[Any]) -> Stack:
        rows = [get_box_tensor(i.bboxes) if "bboxes" in i else torch.zeros(0, 4) for i in instances]
        return Stack(rows, (rounded_up(max(1, *map(len, rows)), self.room), 4), torch.float32)


class RetinaLoss(BatchedLoss):
    """For an anchor head with mmdet's assigner, the focal loss, and L1 or smooth L1."""

    def __init__(self, model: Any, few_shapes: bool) -> None:
        _require_supported(model)
        self.model, self.head = model, model.bbox_head
        head, preprocessor = self.head, model.data_preprocessor
        device = next(model.parameters()).device
        self.bypassed = [model, preprocessor, head, head.loss_cls, head.loss_bbox]
        self.stacker = BoxStacker(
            ImageStacker(preprocessor.pad_size_divisor),
            head.num_classes,
            has_crowds=head.assigner.ignore_iof_thr > 0,
            room=BOXES_AT_ONCE if few_shapes else 1,
        )
        # mmdet would send these to the device in each step.
        self.generator = copy.copy(head.prior_generator)
        self.generator.base_anchors = [each.to(device) for each in self.generator.base_anchors]
        self.means, self.stds = (
            torch.tensor(each, dtype=torch.float32, device=device)
            for each in (head.bbox_coder.means, head.bbox_coder.stds)
        )

    def __call__(self, tensors: Tensors) -> dict[str, Tensor]:
        preprocessor = self.model.data_preprocessor
        images = preprocessed(tensors, preprocessor, preprocessor.pad_value)
        logits, deltas = self.model(images, mode="tensor")
        with without_autocast(images):
            anchors, found = self._assign(tensors, [each.shape[2:] for each in logits])
            loss_cls = self._class_loss(logits, tensors["labels"], found)
            loss_bbox = self._box_loss(deltas, tensors["boxes"], anchors.boxes, found)
            # mmdet counts an image without objects as one anchor.
            count = found.is_positive.sum(1).clamp(min=1).sum() + torch.finfo(torch.float32).eps
            return dict(
                loss_cls=self.head.loss_cls.loss_weight * loss_cls / count,
                loss_bbox=self.head.loss_bbox.loss_weight * loss_bbox / count,
            )

    def _assign(self, tensors: Tensors, grids: Sequence[Any]) -> tuple[Anchors, Assignment]:
        boxes = tensors["boxes"]
        priors = self.generator.grid_priors(grids, device=boxes.device)
        levels = [each.view(*grid, -1, 4) for each, grid in zip(priors, grids, strict=True)]
        # An image's anchors end with its own padding, and not with the batch's.
        sizes = rounded_up(tensors["sizes"], self.model.data_preprocessor.pad_size_divisor)
        inside = [
            within(sizes, level.shape[:2], stride[::-1])[..., None].expand(-1, *level.shape[:3])
            for level, stride in zip(levels, self.generator.strides, strict=True)
        ]
        anchors, is_valid = Anchors(levels), torch.cat([each.flatten(1) for each in inside], 1)
        is_real, crowds = tensors["labels"] >= 0, tensors.get("crowds")
        return anchors, assign(self.head.assigner, anchors, is_valid, boxes, is_real, crowds)

    def _class_loss(self, levels: Sequence[Tensor], labels: Tensor, found: Assignment) -> Tensor:
        head, is_positive = self.head, found.is_positive
        classes = torch.where(is_positive, labels.gather(1, found.box), -1)
        is_true = classes[..., None] == torch.arange(head.num_classes, device=labels.device)
        positive_weight = head.train_cfg["pos_weight"] if head.train_cfg["pos_weight"] > 0 else 1.0
        weights = (is_positive * float(positive_weight) + found.is_negative)[..., None]
        logits = _by_anchor(levels, head.num_classes)
        return _FocalSum.apply(logits, is_true, weights, head.loss_cls.alpha, head.loss_cls.gamma)

    def _box_loss(
        self, levels: Sequence[Tensor], boxes: Tensor, anchors: Tensor, found: Assignment
    ) -> Tensor:
        is_positive = found.is_positive[..., None]
        matched = boxes.gather(1, found.box[..., None].expand(-1, -1, 4))
        # The others aim at their own anchor, since an empty box has no logarithm.
        centres, sides = _centres_and_sides(torch.where(is_positive, matched, anchors))
        own_centres, own_sides = _centres_and_sides(anchors)
        wanted = torch.cat([(centres - own_centres) / own_sides, (sides / own_sides).log()], 2)
        errors = functional.smooth_l1_loss(
            _by_anchor(levels, 4),
            (wanted - self.means) / self.stds,
            reduction="none",
            beta=getattr(self.head.loss_bbox, "beta", 0),
        )
        return (errors * is_positive).sum()


class _FocalSum(torch.autograd.Function):
    """The weighted sum of the focal loss. It keeps only its gradient, where autograd keeps five."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, is_true: Tensor, weights: Tensor, alpha: float, gamma: float
    ) -> Tensor:
        signed = torch.where(is_true, -alpha * weights, (1 - alpha) * weights)
        error = torch.where(is_true, -logits, logits)
        entropy = functional.softplus(error)
        miss = error.sigmoid_()
        signed *= miss.pow(gamma)
        total = signed.abs().mul_(entropy).sum()
        # The slope of miss^gamma * entropy is miss^gamma * (gamma * entropy * (1 - miss) + miss).
        ctx.save_for_backward(entropy.mul_(gamma).lerp_(miss.new_ones(()), miss).mul_(signed))
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * upstream, None, None, None, None


def _by_anchor(levels: Sequence[Tensor], width: int) -> Tensor:
    rows = [each.permute(0, 2, 3, 1).reshape(len(each), -1, width) for each in levels]
    return torch.cat(rows, 1).float()


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def _require_supported(model: Any) -> None:
    require_stock(model, SingleStageDetector, "forward loss _forward", "detector")
    head, preprocessor = model.bbox_head, model.data_preprocessor
    require_stock(head, AnchorHead, _HEAD_METHODS, "head")
    require_stock(preprocessor, DetDataPreprocessor, "forward", "preprocessor")
    require(not preprocessor.batch_augments, "the preprocessor has batch_augments")
    require(head.train_cfg, "the head has no train_cfg")
    assigner, generator = head.assigner, head.prior_generator
    require_stock(assigner, MaxIoUAssigner, "assign assign_wrt_overlaps", "assigner")
    require_stock(assigner.iou_calculator, BboxOverlaps2D, "__call__", "measure of overlap")
    require_stock(head.sampler, PseudoSampler, "sample", "sampler")
    require_stock(generator, AnchorGenerator, _ANCHOR_METHODS, "anchor generator")
    require_stock(head.bbox_coder, DeltaXYWHBBoxCoder, "encode", "box coder")
    require_stock(head.loss_cls, FocalLoss, "forward", "class loss")
    box_loss = SmoothL1Loss if isinstance(head.loss_bbox, SmoothL1Loss) else L1Loss
    require_stock(head.loss_bbox, box_loss, "forward", "box loss")
    unsupported = dict(
        activated=head.loss_cls.activated,
        allowed_border=head.train_cfg["allowed_border"] >= 0,
        alpha=not 0 <= head.loss_cls.alpha <= 1,
        iou_calculator=assigner.iou_calculator.dtype,
        min_pos_iou=assigner.min_pos_iou < 0,
        neg_iou_thr=not isinstance(assigner.neg_iou_thr, float | tuple),
        perm_repeat_gt_cfg=assigner.perm_repeat_gt_cfg is not None,
        reduction={head.loss_cls.reduction, head.loss_bbox.reduction} != {"mean"},
        reg_decoded_bbox=head.reg_decoded_bbox,
        use_box_type=generator.use_box_type,
    )
    for option, is_set in unsupported.items():
        require(not is_set, f"the head has an unusual {option}")
