"""mmcv's RoIAlign from torchvision's, with a deterministic backward pass of bounded memory.

In strict mode on CUDA torchvision turns to a form that holds each box's samples at every pixel of
the map, unless a compiler fuses it. The pooling is linear and separable, so its gradient is also
two matrix products.
"""

from typing import Any

import torch
from torch import Tensor

_AVERAGE = 1
# The most numbers in an intermediate result, unless one box alone has more.
_MOST_VALUES = 2**25


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **options: Any
) -> None:
    import torchvision  # noqa: F401  It registers the operator.

    if options["pool_mode"] != _AVERAGE:
        raise NotImplementedError("RoIAlign with pool_mode='max' needs compiled mmcv.")
    # Only its backward pass adds in an order that varies.
    features = _wide(features)
    output.copy_(torch.ops.torchvision.roi_align(features, rois.to(features), *_geometry(options)))


def roi_align_backward(
    upstream: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, grad: Tensor, **options: Any
) -> None:
    upstream = _wide(upstream)
    rois = rois.to(upstream)
    if upstream.is_cuda and torch.are_deterministic_algorithms_enabled():
        grad.copy_(gradient_by_products(upstream, rois, grad.shape, options))
        return
    scale, height, width, samples, aligned = _geometry(options)
    found = torch.ops.torchvision._roi_align_backward(
        upstream, rois, scale, height, width, *grad.shape, samples, aligned
    )
    grad.copy_(found)


def gradient_by_products(upstream: Tensor, rois: Tensor, shape: Any, options: Any) -> Tensor:
    images, channels, height, width = shape
    scale, rows, columns, samples, aligned = _geometry(options)
    corners = rois[:, 1:] * scale - 0.5 * aligned
    sides = corners[:, 2:] - corners[:, :2]
    sides = sides if aligned else sides.clamp(min=1)
    gradient = upstream.new_zeros(images, height, channels * width)
    at_once = max(_MOST_VALUES // (rows * channels * width), 1)
    for image in range(images):
        for boxes in (rois[:, 0] == image).nonzero()[:, 0].split(at_once):
            down = _weights(corners[boxes, 1], sides[boxes, 1], rows, height, samples)
            across = _weights(corners[boxes, 0], sides[boxes, 0], columns, width, samples)
            spread = upstream[boxes].transpose(1, 2).flatten(1, 2) @ across
            gradient[image].addmm_(down.flatten(0, 1).T, spread.view(-1, channels * width))
    return gradient.unflatten(2, (channels, width)).transpose(1, 2)


def _weights(start: Tensor, side: Tensor, bins: int, size: int, samples: int) -> Tensor:
    """The share of each position along one side in each bin: (boxes, bins, size)."""
    step = (side / bins)[:, None]
    counts = torch.full_like(step, samples) if samples > 0 else step.ceil()
    edges = start[:, None] + torch.arange(bins, device=start.device) * step
    positions = torch.arange(size, device=start.device)
    weights = start.new_zeros(len(start), bins, size)
    for sample in range(int(counts.max()) if len(start) else 0):
        at = edges + (sample + 0.5) * step / counts.clamp(min=1)
        is_read = (at >= -1) & (at <= size) & (sample < counts)
        tent = (1 - (at.clamp(0, size - 1)[..., None] - positions).abs()).clamp(min=0)
        weights += tent * (is_read / counts.clamp(min=1))[..., None]
    return weights


def _geometry(options: dict[str, Any]) -> tuple[Any, ...]:
    names = ("spatial_scale", "aligned_height", "aligned_width", "sampling_ratio", "aligned")
    return tuple(options[name] for name in names)


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
