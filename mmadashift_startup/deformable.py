"""mmcv's deformable convolutions and attention, from torchvision and torch.

mmcv calls each with tensors to fill, in an order of its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor


def fill_gradients(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    upstream: Tensor,
    gradients: Sequence[Tensor | None],
) -> None:
    """Run `function` again, for the gradient of each input that has a tensor to take it."""
    pairs = zip(inputs, gradients, strict=True)
    leaves = [each.detach().requires_grad_(target is not None) for each, target in pairs]
    with torch.enable_grad():
        output = function(*leaves)
    found = torch.autograd.grad(output, [each for each in leaves if each.requires_grad], upstream)
    for target, gradient in zip((g for g in gradients if g is not None), found, strict=True):
        target.copy_(gradient)


def deform_conv_forward(
    x: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *buffers: Tensor, **options: Any
) -> None:
    output.copy_(_convolution(options)(x, offset, weight))


def deform_conv_backward_input(*tensors: Tensor, **options: Any) -> None:
    x, offset, upstream, of_x, of_offset, weight, _ = tensors
    fill_gradients(_convolution(options), (x, offset, weight), upstream, (of_x, of_offset, None))


def deform_conv_backward_parameters(*tensors: Tensor, scale: float, **options: Any) -> None:
    x, offset, upstream, of_weight, _, _ = tensors
    # The operator is linear in the weight, so any weight gives its gradient.
    inputs = x, offset, torch.zeros_like(of_weight)
    fill_gradients(_convolution(options), inputs, scale * upstream, (None, None, of_weight))


def modulated_deform_conv_forward(*tensors: Tensor, **options: Any) -> None:
    x, weight, bias, _, offset, mask, output, _ = tensors
    output.copy_(_convolution(options)(x, offset, weight, bias, mask))


def modulated_deform_conv_backward(*tensors: Tensor, **options: Any) -> None:
    x, weight, bias, _, offset, mask, _, of_x, of_weight, of_bias, of_offset, of_mask = tensors[:-1]
    gradients = of_x, of_offset, of_weight, of_bias if bias.numel() else None, of_mask
    fill_gradients(_convolution(options), (x, offset, weight, bias, mask), tensors[-1], gradients)


def _convolution(options: dict[str, Any]) -> Callable[..., Tensor]:
    from torchvision.ops import deform_conv2d

    # The two operators spell these differently.
    names = "dH dW padH padW dilationH dilationW"
    if "dH" not in options:
        names = "stride_h stride_w pad_h pad_w dilation_h dilation_w"
    values = tuple(options[name] for name in names.split())

    def convolve(
        x: Tensor, offset: Tensor, weight: Tensor, bias: Any = None, mask: Any = None
    ) -> Tensor:
        bias = bias if bias is not None and bias.numel() else None
        # torchvision has no kernel for bf16.
        dtype = torch.promote_types(x.dtype, torch.float32)
        *wide, mask = (t if t is None else t.to(dtype) for t in (x, offset, weight, bias, mask))
        with torch.autocast(x.device.type, enabled=False):
            return deform_conv2d(*wide, values[:2], values[2:4], values[4:], mask).to(x.dtype)

    return convolve


def ms_deform_attn_forward(*tensors: Tensor, im2col_step: int) -> Tensor:
    value, shapes, _, locations, weights = tensors
    return _attend(shapes, value, locations, weights)


def ms_deform_attn_backward(*tensors: Tensor, im2col_step: int) -> None:
    value, shapes, _, locations, weights, upstream, *gradients = tensors
    fill_gradients(partial(_attend, shapes), (value, locations, weights), upstream, gradients)


def _attend(shapes: Tensor, value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """mmcv has this in torch for the CPU, and never takes it on a GPU."""
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    # Autocast would return fp32, where mmcv expects the type of the values.
    with torch.autocast(value.device.type, enabled=False):
        return multi_scale_deformable_attn_pytorch(value, shapes.tolist(), locations, weights)


OPERATORS = (
    deform_conv_forward,
    deform_conv_backward_input,
    deform_conv_backward_parameters,
    modulated_deform_conv_forward,
    modulated_deform_conv_backward,
    ms_deform_attn_forward,
    ms_deform_attn_backward,
)
