"""Mixed precision for training: bf16 where the device has it, and else fp16 with a scaled loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.optim import OptimWrapper
from torch import nn

from ..config_parts import type_name
from ..errors import InputError


class BFloat16OptimWrapper(OptimWrapper):
    """bf16 has fp32's range, so it needs no scaler, which would wait for the card in each step."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast(get_device(), torch.bfloat16):
            yield


def with_precision(wrapper: Any, setting: Any) -> Any:
    """The config of the optimiser's wrapper, under the config's `mixed_precision`."""
    if setting not in (None, False, True, "gpu"):
        raise InputError(f'mixed_precision must be True, False or "gpu", got {setting!r}')
    is_wanted = setting is True or (setting == "gpu" and get_device() == "cuda")
    is_ordinary = isinstance(wrapper, dict) and "optimizer" in wrapper
    if not (is_wanted and is_ordinary) or (
        "type" in wrapper and type_name(wrapper) != "OptimWrapper"
    ):
        return wrapper
    # Older cards only emulate bf16.
    has_bf16 = get_device() != "cuda" or torch.cuda.get_device_capability() >= (8, 0)
    return {**wrapper, "type": BFloat16OptimWrapper if has_bf16 else "AmpOptimWrapper"}


def precision_of(wrapper: Any) -> str:
    if isinstance(wrapper, BFloat16OptimWrapper):
        return "mixed precision (bf16)"
    return "mixed precision" if hasattr(wrapper, "loss_scaler") else "fp32"
