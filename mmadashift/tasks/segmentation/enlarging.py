"""The labels that mmseg would give a very large image, in the memory of two of its maps."""

import torch
from torch import Tensor
from torch.nn import functional


def enlarged_labels(logits: Tensor, size: tuple[int, ...], align_corners: bool) -> Tensor:
    """Interpolate logits (C, H, W) class by class, and return each pixel's best class."""
    # A pixel lies among four logits, so a class must come near the best in some such square.
    squares = functional.pad(logits[None], (0, 1, 0, 1), mode="replicate")
    highest, lowest = functional.max_pool2d(squares, 2, 1), -functional.max_pool2d(-squares, 2, 1)
    may_win = (highest >= lowest.amax(dim=1, keepdim=True)).flatten(2).any(dim=2)[0]
    best = logits.new_full(size, -torch.inf)
    labels = torch.zeros_like(best, dtype=torch.uint8 if len(logits) <= 256 else torch.int16)
    for label in may_win.nonzero().flatten().tolist():
        one = logits[None, label : label + 1]
        own = functional.interpolate(one, size, mode="bilinear", align_corners=align_corners)[0, 0]
        labels.masked_fill_(own > best, label)
        torch.maximum(best, own, out=best)
        del own
    return labels
