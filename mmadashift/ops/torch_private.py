"""The private names of torch that the fused path needs. If one is gone, the plain path runs."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import nn

# Those that this torch lacks.
MISSING: list[str] = []


def _find(name: str, otherwise: Any = None) -> Any:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        MISSING.append(f"torch.{name}")
        return otherwise


dispatch_modes = _find("_C._len_torch_dispatch_stack")
is_transformed = _find("_C._are_functorch_transforms_active")
make_wrapper = _find("Tensor._make_wrapper_subclass")
without_torch_function = _find("_C.DisableTorchFunctionSubclass")
_has_forward_gradients = _find("_C._is_fwd_grad_enabled")
_GLOBAL_HOOKS = [
    _find(f"nn.modules.module._global_{kind}_hooks", {})
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]
is_compiling: Callable[[], bool] = getattr(torch.compiler, "is_compiling", None) or _find(
    "_utils.is_compiling", lambda: False
)
# Only with this flag can an export be told from a compilation. Torch 2.1 has none.
TELLS_EXPORTS = hasattr(torch.compiler, "_is_exporting_flag")


def is_compiling_for_export() -> bool:
    """Whether torch.export runs. In torch 2.10, `is_exporting()` is true in any compilation."""
    return torch.compiler._is_exporting_flag


def is_inside_function() -> bool:
    """Whether an autograd function's forward pass runs, as under reentrant checkpointing."""
    return not (_has_forward_gradients() or torch.is_inference_mode_enabled())


def has_hooks(module: nn.Module) -> bool:
    """Whether something watches the module's calls, and may keep what passes."""
    return bool(module._forward_pre_hooks) or has_output_hooks(module)


def has_output_hooks(module: nn.Module) -> bool:
    """Whether something watches what the module returns, or its gradients."""
    own = module._forward_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(own) or any(_GLOBAL_HOOKS)


def bare_apply(function: Any) -> Any:
    """The function's `apply` without the steps for torch.func, which cost the host time."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)
