"""Bilinear upsampling whose backward pass is two matrix products.

Torch's own adds with atomics on CUDA, and its stand-in for strict mode is slow.
"""

from typing import Any

import torch
from mmseg.models import SegformerHead
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

# Of the head's joined levels, in a prediction.
_VALUES_AT_ONCE = 2**24


def _contributions(before: int, after: int, align_corners: bool, like: Tensor) -> Tensor:
    """Row i is what input position i contributes to each output position."""
    wide = torch.promote_types(like.dtype, torch.float32)
    units = torch.eye(before, dtype=wide, device=like.device)[None]
    spread = functional.interpolate(units, after, mode="linear", align_corners=align_corners)
    return spread[0].to(like.dtype)


class _Bilinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
        ctx.input_size, ctx.align_corners = x.shape[2:], align_corners
        return torch.ops.aten.upsample_bilinear2d(x, size, align_corners)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        if upstream.shape[2:] == ctx.input_size:
            return upstream, None, None
        rows, columns = (
            _contributions(before, after, ctx.align_corners, upstream)
            for before, after in zip(ctx.input_size, upstream.shape[2:], strict=True)
        )
        if (pixels := upstream.permute(0, 2, 3, 1)).stride(3) != 1:
            return rows @ (upstream @ columns.T), None, None
        # In channels-last this order needs no change of layout.
        shorter = torch.bmm(rows.expand(len(pixels), -1, -1), pixels.flatten(2))
        lines = shorter.view(-1, *pixels.shape[2:])
        smaller = torch.bmm(columns.expand(len(lines), -1, -1), lines)
        return smaller.unflatten(0, shorter.shape[:2]).permute(0, 3, 1, 2), None, None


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

    def loss_by_feat(self, *args: Any, **kwargs: Any) -> Any:
        with RepeatableBilinear():
            return super().loss_by_feat(*args, **kwargs)

    def forward(self, inputs: Any) -> Tensor:
        """A large prediction goes in strips, since the joined levels take a kilobyte a pixel."""
        if torch.is_grad_enabled() and not torch.jit.is_tracing():
            with RepeatableBilinear():
                return super().forward(inputs)
        levels = self._transform_inputs(inputs)
        batch, _, height, width = levels[0].shape
        step = max(_VALUES_AT_ONCE // (batch * len(levels) * self.channels * width), 1)
        if step >= height or not self._can_go_in_strips():
            return super().forward(inputs)
        rows = [_contributions(x.shape[2], height, self.align_corners, x) for x in levels]
        strips = []
        for top in range(0, height, step):
            parts = zip(
                self.convs, levels, (each[:, top : top + step] for each in rows), strict=True
            )
            joined = torch.cat([self._strip(*part, width) for part in parts], dim=1)
            strips.append(self.cls_seg(self.fusion_conv(joined)))
        return torch.cat(strips, dim=2)

    def _can_go_in_strips(self) -> bool:
        # Other norms and activations may take statistics from the whole map.
        is_local = all(
            isinstance(each.norm, _BatchNorm | None) and isinstance(each.activate, nn.ReLU)
            for each in (*self.convs, self.fusion_conv)
        )
        is_prediction = not (self.training or torch.jit.is_tracing())
        return is_local and is_prediction and self.interpolate_mode == "bilinear"

    def _strip(self, conv: nn.Module, level: Tensor, rows: Tensor, width: int) -> Tensor:
        needed = rows.any(dim=1)
        tall = rows[needed].T @ conv(level[:, :, needed])
        size = (tall.shape[2], width)
        return functional.interpolate(tall, size, mode="bilinear", align_corners=self.align_corners)
