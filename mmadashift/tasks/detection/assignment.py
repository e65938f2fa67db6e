"""mmdet's MaxIoUAssigner for a whole batch, whose boxes are padded with empty ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The boxes of each image that meet the anchors at once, which bounds the memory for dense scenes.
BOXES_AT_ONCE = 48
_LEAST_AREA = 1e-6


class Assignment(NamedTuple):
    """Each has a value for each image and anchor."""

    box: Tensor
    is_positive: Tensor
    is_negative: Tensor


class Anchors:
    """The anchors of all levels, each of which has the shape (rows, columns, kinds, 4)."""

    def __init__(self, levels: Sequence[Tensor]) -> None:
        self.boxes = torch.cat([level.flatten(0, 2) for level in levels])
        self.areas = _areas(self.boxes)
        self._grids = [level.shape[:3] for level in levels]
        # A column of a level has one extent in x, and a row one in y.
        self._across = torch.cat([level[0, :, :, 0::2].flatten(0, 1) for level in levels])
        self._down = torch.cat([level[:, 0, :, 1::2].flatten(0, 1) for level in levels])

    def shared_areas(self, boxes: Tensor) -> Tensor:
        """The intersection of each box (N, G, 4) with each anchor, as (N, G, anchors)."""
        widths = _shared_lengths(boxes[..., 0::2], self._across)
        heights = _shared_lengths(boxes[..., 1::2], self._down)
        areas = boxes.new_empty(*boxes.shape[:2], len(self.boxes))
        for grid, width, height, level in zip(
            self._grids,
            widths.split([columns * kinds for _, columns, kinds in self._grids], 2),
            heights.split([rows * kinds for rows, _, kinds in self._grids], 2),
            areas.split([grid.numel() for grid in self._grids], 2),
            strict=True,
        ):
            width, height = (
                width.unflatten(2, (1, -1, grid[2])),
                height.unflatten(2, (-1, 1, grid[2])),
            )
            torch.mul(width, height, out=level.unflatten(2, grid))
        return areas


def assign(
    assigner: Any,
    anchors: Anchors,
    is_valid: Tensor,
    boxes: Tensor,
    is_real: Tensor,
    crowds: Tensor | None,
) -> Assignment:
    """Match each image's valid anchors with its boxes (N, G, 4), of which the first are real."""
    is_open = is_valid if crowds is None else is_valid & ~_in_crowds(assigner, anchors, crowds)
    best = boxes.new_full(is_valid.shape, -1)
    nearest = torch.zeros_like(is_valid, dtype=torch.long)
    claimant = torch.full_like(nearest, -1)
    for first in range(0, boxes.shape[1], BOXES_AT_ONCE):
        part, is_part_real = (each[:, first : first + BOXES_AT_ONCE] for each in (boxes, is_real))
        shared = anchors.shared_areas(part)
        union = (_areas(part)[..., None] + anchors.areas).sub_(shared).clamp_(min=_LEAST_AREA)
        overlaps = shared.div_(union).masked_fill_(~is_open[:, None], -1)
        # A tie goes to the first box, and so never to the padding.
        value, index = overlaps.max(1)
        best, nearest = best.maximum(value), torch.where(value > best, index + first, nearest)
        if assigner.match_low_quality:
            number = _last_claim(assigner, overlaps, is_part_real)
            claimant = torch.where(number > 0, number + (first - 1), claimant)

    below = assigner.neg_iou_thr
    low, high = below if isinstance(below, tuple) else (0, below)
    is_empty, is_claimed = ~is_real[:, :1], claimant >= 0
    is_positive = (is_claimed | (best >= assigner.pos_iou_thr)) & ~is_empty
    is_negative = is_valid & ~is_positive & (is_empty | ((best >= low) & (best < high)))
    return Assignment(torch.where(is_claimed, claimant, nearest), is_positive, is_negative)


def _last_claim(assigner: Any, overlaps: Tensor, is_real: Tensor) -> Tensor:
    """Each box claims its best anchors. Returns the last claimant, counted from 1, or 0."""
    count, anchors = overlaps.shape[1:]
    if assigner.gt_max_assign_all:
        top = overlaps.amax(2, keepdim=True)
        is_best = overlaps == top
    else:
        top, place = overlaps.max(2, keepdim=True)
        is_best = place == torch.arange(anchors, device=overlaps.device)
    numbers = torch.arange(1, count + 1, dtype=torch.uint8, device=overlaps.device)[:, None]
    return (
        (is_best * (numbers * (is_real[..., None] & (top >= assigner.min_pos_iou)))).amax(1).long()
    )


def _in_crowds(assigner: Any, anchors: Anchors, crowds: Tensor) -> Tensor:
    shares = []
    for part in crowds.split(BOXES_AT_ONCE, 1):
        whole = anchors.areas if assigner.ignore_wrt_candidates else _areas(part)[..., None]
        shares.append(anchors.shared_areas(part).div_(whole.clamp(min=_LEAST_AREA)).amax(1))
    return torch.stack(shares).amax(0) > assigner.ignore_iof_thr


def _shared_lengths(spans: Tensor, others: Tensor) -> Tensor:
    ends, starts = spans[..., 1:].minimum(others[:, 1]), spans[..., :1].maximum(others[:, 0])
    return (ends - starts).clamp_(min=0)


def _areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
