"""The labels that mmseg would give a very large image, computed a few rows at a time."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

_LOGITS_IN_A_BAND = 2**24


def enlarged_labels(logits: Tensor, size: tuple[int, ...], align_corners: bool) -> Tensor:
    """Interpolate logits (C, H, W) bilinearly to `size`, and return each pixel's best class."""
    (classes, rows, _), (height, width) = logits.shape, size
    resize = partial(functional.interpolate, mode="linear", align_corners=align_corners)
    # Where each new row lies among the old ones.
    numbers = torch.arange(rows, dtype=torch.float64).view(1, 1, -1)
    places = resize(numbers, height).flatten()
    labels = logits.new_empty(size, dtype=torch.uint8 if classes <= 256 else torch.int16)
    step = max(_LOGITS_IN_A_BAND // (classes * width), 1)
    for band, place in zip(labels.split(step), places.split(step), strict=True):
        first, above = int(place[0]), place.long()
        near = logits[:, first : int(place[-1]) + 2]
        rivals = _rivals(near)
        wide = resize(near[rivals], width).permute(1, 2, 0).contiguous()
        upper, lower = wide[above - first], wide[(above - first + 1).clamp(max=len(wide) - 1)]
        band.copy_(rivals[upper.lerp_(lower, (place - above).to(wide).view(-1, 1, 1)).argmax(2)])
    return labels


def _rivals(logits: Tensor) -> Tensor:
    """The classes that can win somewhere. A pixel lies within a square of four logits."""
    squares = functional.pad(logits[None], (0, 1, 0, 1), mode="replicate")[0]
    highest, lowest = functional.max_pool2d(squares, 2, 1), -functional.max_pool2d(-squares, 2, 1)
    return (~(highest < lowest.amax(dim=0))).flatten(1).any(dim=1).nonzero().flatten()
