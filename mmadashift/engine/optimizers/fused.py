"""Chooses the form of an optimiser that updates a whole group at once."""

from typing import Any

import torch
from mmengine.device import get_device
from mmengine.registry import OPTIMIZERS
from torch import Tensor, nn, optim

from ...version import release_of
from .lamb import Lamb

# The options that say how an optimiser runs, and not what it computes.
EXECUTION_OPTIONS = ("fused", "foreach")
_FUSED_KINDS = (optim.SGD, optim.Adam, optim.AdamW)
_LIBRARY_LAMB = "mmpretrain.engine.optimizers.lamb"


def with_fused_optimizer(wrapper: Any, model: nn.Module) -> Any:
    """Return the wrapper's config with the fused form of its optimiser, if there is one."""
    options = wrapper.get("optimizer") if isinstance(wrapper, dict) else None
    if not isinstance(options, dict):
        return wrapper
    kind = options.get("type")
    if isinstance(kind, str):
        with OPTIMIZERS.switch_scope_and_registry(options.get("_scope_")) as registry:
            kind = registry.get(kind)
    if getattr(kind, "__module__", "") == _LIBRARY_LAMB:
        return {**wrapper, "optimizer": {**options, "type": Lamb}}
    is_open = options.keys().isdisjoint((*EXECUTION_OPTIONS, "dampening", "differentiable"))
    if kind in _FUSED_KINDS and is_open and _suits_fused_kernels(model):
        return {**wrapper, "optimizer": {**options, "fused": True}}
    return wrapper


def _suits_fused_kernels(model: nn.Module) -> bool:
    is_dense = all(
        p.is_floating_point()
        and (p.is_contiguous() or p.is_contiguous(memory_format=torch.channels_last))
        for p in model.parameters()
    )
    is_supported = get_device() in ("cpu", "cuda") and release_of(torch.__version__) >= (2, 6)
    return is_supported and is_dense and not has_sparse_gradients(model)


def has_sparse_gradients(model: nn.Module) -> bool:
    return any(getattr(each, "sparse", False) is True for each in model.modules())


def guard_fused_steps(optimizer: optim.Optimizer) -> None:
    """Give torch's fused kernels what they assume, and on a CPU do not check."""
    if optimizer.defaults.get("fused"):
        optimizer.register_step_pre_hook(_before_step)
        optimizer.register_load_state_dict_post_hook(_align_state)


def _before_step(optimizer: optim.Optimizer, args: Any, kwargs: Any) -> None:
    for group in optimizer.param_groups:
        for parameter in (each for each in group["params"] if each.grad is not None):
            if parameter.grad.stride() != parameter.stride():
                parameter.grad = _laid_out_as(parameter, parameter.grad)
            # Fused SGD fails if a parameter starts to learn later than the others. It also
            # leaves its buffers unset if fp16 skips the first step.
            if group.get("momentum") and optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _align_state(optimizer: optim.Optimizer) -> None:
    """The run that saved the state may have had another layout."""
    for parameter, state in optimizer.state.items():
        for name, values in state.items():
            if isinstance(values, Tensor) and values.ndim and values.stride() != parameter.stride():
                state[name] = _laid_out_as(parameter, values)


def _laid_out_as(parameter: Tensor, values: Tensor) -> Tensor:
    return torch.empty_like(parameter).copy_(values)
