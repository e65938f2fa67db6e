"""A dense head's decoding and NMS, as operators that export for any batch and size."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import YOLOXHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from torch import Tensor
from torchvision.ops import nms

from ...errors import InputError

_DECODING_METHODS = ("predict_by_feat", "_predict_by_feat_single", "_bbox_post_process")
# Below any score.
_DROPPED = -1.0


class BoxDecoder:
    """Each output has a row for each image, best first. Shorter rows end in labels of -1."""

    output_names: tuple[str, ...] = ("boxes", "scores", "labels")

    def __init__(self, head: Any) -> None:
        self.head, self.cfg = head, head.test_cfg
        self.is_yolox = isinstance(head, YOLOXHead)
        usual = YOLOXHead if self.is_yolox else BaseDenseHead
        overlap = dict(self.cfg.get("nms") or {})
        is_plain_nms = overlap.pop("type", "nms") == "nms" and overlap.keys() == {"iou_threshold"}
        # SSD's head has no such loss, and some losses bring their own activation.
        has_plain_scores = hasattr(head, "loss_cls") and not hasattr(
            head.loss_cls, "get_activation"
        )
        if not (is_plain_nms and has_plain_scores) or any(
            getattr(type(head), name) is not getattr(usual, name) for name in _DECODING_METHODS
        ):
            raise InputError(
                f"This {type(head).__name__} decodes or suppresses boxes in a way of its own, "
                "which does not export. --raw exports the network without that step."
            )
        self.iou_threshold = overlap["iou_threshold"]

    def __call__(self, raw: Sequence[Tensor], size: Tensor) -> tuple[Tensor, ...]:
        groups = self._by_kind(raw)
        options = dict(with_stride=True) if self.is_yolox else {}
        priors = self.head.prior_generator.grid_priors(
            [each.shape[2:] for each in groups[0]], device=raw[0].device, **options
        )
        decode = self._yolox_level if self.is_yolox else self._level
        levels = [decode(size, *level) for level in zip(priors, *groups, strict=True)]
        boxes, scores, labels = (torch.cat(each, dim=1) for each in zip(*levels, strict=True))
        scores = self._suppressed(boxes, scores, labels)
        most = -1 if self.is_yolox else self.cfg.get("max_per_img", -1)
        scores, order = _best(scores, most)
        count = (scores >= 0).sum(dim=1).max()
        scores, order = scores[:, :count], order[:, :count]
        is_found = scores >= 0
        return (
            _only(is_found[..., None], _rows(boxes, order), 0),
            scores.clamp(min=0),
            _only(is_found, labels.gather(1, order), -1),
        )

    def trial_outputs(self, raw: Sequence[Tensor], draws: torch.Generator) -> list[Tensor]:
        logits, boxes, *others = self._by_kind([torch.randn(y.shape, generator=draws) for y in raw])
        is_distance = "Distance" in type(getattr(self.head, "bbox_coder", None)).__name__
        boxes = [4 + 20 * each.abs() if is_distance else each / 2 for each in boxes]
        return [*(2 * each - 3 for each in logits), *boxes, *(y for each in others for y in each)]

    def agreement(self, raw: Sequence[Tensor], size: Tensor, found: Sequence[Tensor]) -> float:
        metas = [dict(img_shape=tuple(size.tolist()))] * len(raw[0])
        expected = self.head.predict_by_feat(*self._by_kind(raw), batch_img_metas=metas)
        shared = total = 0
        for own, boxes, scores, labels in zip(expected, *found, strict=True):
            rows = torch.cat([boxes, 100 * scores[:, None], labels[:, None]], dim=1)[labels >= 0]
            wanted = torch.cat([own.bboxes, 100 * own.scores[:, None], own.labels[:, None]], dim=1)
            shared += int((torch.cdist(wanted, rows, torch.inf) < 0.05).any(dim=1).sum())
            total += max(len(wanted), len(rows))
        return shared / total if total else 0.0

    def _by_kind(self, raw: Sequence[Tensor]) -> list[list[Tensor]]:
        """Class logits, boxes and perhaps a factor for the scores, each with all its levels."""
        levels = self.head.prior_generator.num_levels
        return [list(raw[start : start + levels]) for start in range(0, len(raw), levels)]

    def _level(
        self, size: Tensor, priors: Tensor, logits: Tensor, deltas: Tensor, *factor: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        head = self.head
        logits = _per_prior(logits, head.cls_out_channels)
        every = logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(-1)[..., :-1]
        scores, order = _best(every.flatten(1), self.cfg.get("nms_pre", -1))
        places = torch.div(order, head.num_classes, rounding_mode="trunc")
        labels = order - places * head.num_classes
        chosen = _rows(_per_prior(deltas, 4), places)
        boxes = head.bbox_coder.decode(priors[places.flatten()], chosen.reshape(-1, 4))
        boxes = boxes.reshape_as(chosen)
        if getattr(head.bbox_coder, "clip_border", True):
            limits = torch.stack([size[1], size[0], size[1], size[0]]).to(boxes.dtype)
            boxes = torch.minimum(boxes.clamp(min=0), limits)
        is_kept = scores > self.cfg.get("score_thr", 0)
        if (least := self.cfg.get("min_bbox_size", -1)) >= 0:
            is_kept = is_kept & ((boxes[..., 2:] - boxes[..., :2]).min(dim=2).values > least)
        for each in factor:
            scores = scores * _per_prior(each, 1)[..., 0].gather(1, places).sigmoid()
        return boxes, _only(is_kept, scores), labels

    def _yolox_level(
        self, size: Tensor, priors: Tensor, logits: Tensor, deltas: Tensor, objectness: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        best, labels = _per_prior(logits, self.head.cls_out_channels).max(dim=2)
        scores = best.sigmoid() * _per_prior(objectness, 1)[..., 0].sigmoid()
        boxes = self.head._bbox_decode(priors, _per_prior(deltas, 4))
        return boxes, _only(scores >= self.cfg.score_thr, scores), labels

    def _suppressed(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """The scores, without those of boxes that overlap a better one of their class."""
        classes = torch.arange(self.head.num_classes, device=labels.device)[:, None]
        by_class = _only(labels[:, None] == classes, scores[:, None])
        kept = _Suppression.apply(boxes, by_class, self.iou_threshold)
        places, flat = kept[:, 0] * scores.shape[1] + kept[:, 2], scores.flatten()
        return torch.full_like(flat, _DROPPED).scatter(0, places, flat[places]).reshape_as(scores)


class _Suppression(torch.autograd.Function):
    """ONNX's NonMaxSuppression: a row of image, class and box for each box that stays."""

    @staticmethod
    def forward(ctx: Any, boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
        rows = (scores >= 0).nonzero()
        groups = rows[:, 0] * scores.shape[1] + rows[:, 1]
        # In float64, moving each group's boxes away from the others' costs no accuracy.
        apart = boxes[rows[:, 0], rows[:, 2]].double() + 1e6 * groups[:, None]
        return rows[nms(apart, scores[tuple(rows.T)].double(), iou_threshold)]

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, iou_threshold: float) -> Any:
        settings = (torch.tensor([each]) for each in (2**31 - 1, iou_threshold, _DROPPED / 2))
        constants = (graph.op("Constant", value_t=each) for each in settings)
        return graph.op("NonMaxSuppression", boxes, scores, *constants)


def _only(is_kept: Tensor, values: Tensor, otherwise: float = _DROPPED) -> Tensor:
    # Torch 2.1 would export a bare number as float64.
    return torch.where(is_kept, values, torch.tensor(otherwise, dtype=values.dtype))


def _per_prior(output: Tensor, width: int) -> Tensor:
    return output.permute(0, 2, 3, 1).reshape(output.shape[0], -1, width)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return table.gather(1, indices[..., None].expand(-1, -1, 4))


def _best(scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    count: Any = torch._shape_as_tensor(scores)[1]
    if most >= 0:
        count = torch.minimum(count, torch.tensor(most))
    return scores.topk(count, dim=1)
