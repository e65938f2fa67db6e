"""The parts of a model that stay in fp32 under mixed precision.

bf16 has eight bits, so it moves a coordinate of 1,000 by up to 2 pixels, and a larger one by 4.
"""

from functools import partial
from typing import Any

import torch
from mmengine.device import get_device
from torch import Tensor, nn

# By base class, the methods that compute coordinates.
_IN_FP32 = dict(
    BaseRoIExtractor=("forward",),
    DETRHead=("forward",),
    DetectionTransformer=("pre_decoder",),
    ConditionalDetrTransformerDecoder=("forward",),
    TOODHead=("deform_sampling",),
)
_OF_EVERY_HEAD = ("loss_by_feat", "loss_and_target", "predict_by_feat")
_HALF = (torch.float16, torch.bfloat16)


def keep_in_fp32(model: nn.Module) -> None:
    """Wrap methods, since the libraries often call `forward` directly, past any hook."""
    for module in model.modules():
        classes = [kind.__name__ for kind in type(module).__mro__]
        is_head = any(name.endswith("Head") for name in classes)
        methods = [name for kind in classes for name in _IN_FP32.get(kind, ())]
        # Most of mmcv's operators lack bf16, and several take coordinates.
        if type(module).__module__.startswith("mmcv.ops."):
            methods.append("forward")
        for name in (*methods, *(_OF_EVERY_HEAD if is_head else ())):
            _wrap(module, name, _in_fp32)
        if is_head:
            _wrap(module, "forward", _with_fp32_outputs)


def guard_narrow_maps(model: nn.Module) -> None:
    """On a CPU with bf16, torch's strided convolution of one column gets a random gradient."""
    for conv in (each for each in model.modules() if isinstance(each, nn.Conv2d)):
        if conv.stride[1] > 1 and conv.kernel_size[1] > 1:
            _wrap(conv, "forward", _in_fp32_if_narrow)


def _wrap(module: nn.Module, name: str, wrapper: Any) -> None:
    if hasattr(type(module), name) and name not in vars(module):
        # Not a closure, so that a copy of the model calls its own method.
        vars(module)[name] = partial(wrapper, module, name)


def _in_fp32(module: nn.Module, name: str, /, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cuda" if get_device() == "cuda" else "cpu", enabled=False):
        return getattr(type(module), name)(module, *_widened(args), **_widened(kwargs))


def _in_fp32_if_narrow(module: nn.Module, name: str, x: Tensor) -> Any:
    return _in_fp32(module, name, x) if x.shape[-1] == 1 else getattr(type(module), name)(module, x)


def _with_fp32_outputs(module: nn.Module, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return _widened(getattr(type(module), name)(module, *args, **kwargs))


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    if type(value) is dict:
        return {key: _widened(each) for key, each in value.items()}
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALF else value
