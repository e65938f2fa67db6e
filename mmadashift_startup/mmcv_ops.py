"""Supplies `mmcv._ext` where the compiled module is absent (mmcv-lite 2.1).

mmdet and mmseg cannot be imported without it. The operators that the usual detectors need
are written here with torch and torchvision; any other raises when it is called.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .deformable import OPERATORS
from .roi_align import roi_align_backward, roi_align_forward

_NAME = "mmcv._ext"
_LINEAR, _GAUSSIAN = 1, 2


def apply(mmcv: ModuleType) -> None:
    sys.modules[_NAME] = vars(mmcv)["_ext"] = TorchOps()


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    from torchvision.ops import nms as torchvision_nms

    boxes = boxes.float()
    return torchvision_nms(
        boxes + boxes.new_tensor([0, 0, offset, offset]), scores.float(), iou_threshold
    )


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Take the best box, lower the scores of those that overlap it, and repeat."""
    # In NumPy, whose steps cost less than torch's on so few numbers.
    corners = boxes.detach().float().numpy() + np.array([0, 0, offset, offset], np.float32)
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    left, current = np.arange(len(boxes)), scores.detach().float().numpy()
    kept, final_scores = [], []
    while len(left):
        best = left[place := current.argmax()]
        kept.append(best)
        final_scores.append(current[place])
        left, current = np.delete(left, place), np.delete(current, place)
        low = np.maximum(corners[left, :2], corners[best, :2])
        shared = (np.minimum(corners[left, 2:], corners[best, 2:]) - low).clip(0).prod(1)
        iou = shared / np.maximum(areas[left] + areas[best] - shared, np.finfo("f").tiny)
        if method == _GAUSSIAN:
            current = current * np.exp(-(iou**2) / sigma)
        else:
            current = np.where(
                iou < iou_threshold, current, current * (1 - iou) * (method == _LINEAR)
            )
        left, current = left[current >= min_score], current[current >= min_score]
    indices = torch.tensor(kept, dtype=torch.long)
    dets[: len(kept), :4], dets[: len(kept), 4] = boxes[indices], torch.tensor(final_scores)
    return indices


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    sign, scale = _focal_factors(logits, target, weight, alpha)
    margin = sign * logits
    output.copy_(-scale * torch.sigmoid(-margin) ** gamma * logsigmoid(margin))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, gradient: Tensor, gamma: float, alpha: float
) -> None:
    sign, scale = _focal_factors(logits, target, weight, alpha)
    margin = sign * logits
    miss = torch.sigmoid(-margin)
    slope = miss**gamma * (gamma * torch.sigmoid(margin) * logsigmoid(margin) - miss)
    gradient.copy_(sign * scale * slope)


def _focal_factors(
    logits: Tensor, target: Tensor, weight: Tensor, alpha: float
) -> tuple[Tensor, Tensor]:
    """Per logit: +1 for the true class and -1 for the others, and the weight of its loss."""
    is_true_class = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    positive = is_true_class.to(torch.promote_types(logits.dtype, torch.float32))
    scale = alpha * positive + (1 - alpha) * (1 - positive)
    if weight.numel():
        scale = scale * weight[target, None]
    return 2 * positive - 1, scale


class TorchOps(ModuleType):
    def __init__(self) -> None:
        super().__init__(_NAME)
        # A spec without a loader: mmengine then still knows that nothing is compiled.
        self.__spec__ = ModuleSpec(_NAME, loader=None)
        focal_loss = (sigmoid_focal_loss_forward, sigmoid_focal_loss_backward)
        roi_align = (roi_align_forward, roi_align_backward)
        for operator in (nms, softnms, *roi_align, *focal_loss, *OPERATORS):
            setattr(self, operator.__name__, operator)
        # For mmcv's `collect_env`, in its own words for a missing compiler.
        self.get_compiler_version = self.get_compiling_cuda_version = lambda: "n/a"

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: _refuse(name)


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(
        f"The operator '{name}' needs compiled mmcv, and this environment has mmcv-lite. "
        "Install mmcv 2.1.0 built for your torch: "
        "https://mmcv.readthedocs.io/en/latest/get_started/installation.html"
    )
