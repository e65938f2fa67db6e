"""Bilinear upsampling whose backward pass is two matrix products.

Torch's own adds with atomics on CUDA, and its stand-in for strict mode is slow.
"""

from typing import Any

import torch
from mmseg.models import SegformerHead
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class _Bilinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
        ctx.input_size, ctx.align_corners = x.shape[2:], align_corners
        return torch.ops.aten.upsample_bilinear2d(x, size, align_corners)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        wide = torch.promote_types(upstream.dtype, torch.float32)
        # Row i of each is what input position i contributes to each output position.
        rows, columns = (
            functional.interpolate(
                torch.eye(before, dtype=wide, device=upstream.device)[None],
                after,
                mode="linear",
                align_corners=ctx.align_corners,
            )[0].to(upstream.dtype)
            for before, after in zip(ctx.input_size, upstream.shape[2:], strict=True)
        )
        return rows @ (upstream @ columns.T), None, None


class RepeatableBilinear(TorchFunctionMode):
    """Within this context, `functional.interpolate` to a size takes that backward pass."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        is_bilinear = function is functional.interpolate and options.get("mode") == "bilinear"
        if is_bilinear and options["size"] is not None and not options["antialias"]:
            size = options["size"]
            size = (size, size) if isinstance(size, int) else tuple(size)
            if args[0].requires_grad:
                return _Bilinear.apply(args[0], size, bool(options["align_corners"]))
        return function(*args, **options)


class RepeatableSegformerHead(SegformerHead):
    """mmseg's All-MLP head, with the same keys and outputs."""

    def loss(self, *args: Any, **kwargs: Any) -> Any:
        with RepeatableBilinear():
            return super().loss(*args, **kwargs)
