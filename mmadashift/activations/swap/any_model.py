"""`swap_activations`, which needs torch alone."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten

from ...errors import InputError, abridge, suggest
from ...ops.fused.dispatch import running_on
from ..act_cfg import ActConfig, named_scheme
from ..sites.matching import match_layers
from ..sites.passes import copy_of, evaluating, without_consequences
from ..sites.probes import Probe
from ..sites.site import MatchOptions
from .placing import Swap, layer_of
from .tracing import Trace, trace

Model = TypeVar("Model", bound=nn.Module)


def swap_activations(
    model: Model,
    scheme: ActConfig,
    example_input: Any,
    *,
    strength: float | None = None,
    match: bool = True,
    layers: str | Sequence[str] = "*",
    skip: str | Sequence[str] = (),
    verbose: bool = True,
) -> Model:
    """Replace the model's activations in place, so that it keeps its answers, and return it.

    Call it after you load weights and freeze stages, and before you make the optimiser.

    Args:
        scheme: A name such as "adashift-b", or a dict as a backbone's `act_cfg` takes.
        example_input: A batch of images, which shows the model's shapes. A tuple is the model's
            positional arguments, and a dict its named ones.
        strength: How sharp a gate is made in ReLU's place. A softer one gives the shift more
            room, and keeps less. The default keeps the outputs.
        match: False gives the paper's layer, for a model that is not yet trained.
        layers, skip: The modules whose activations are swapped, and those whose are not. A name
            may have wildcards.
        verbose: Print what was swapped, left alone and matched.
    """
    named_scheme(scheme)
    options = MatchOptions(strength, match)
    check_model(model)
    is_wanted, is_skipped = _chooser(model, layers), _chooser(model, skip)
    traced, probe = trace_example(model, example_input)
    config = layer_of(scheme)
    swap = Swap(
        model, traced, lambda name, _: is_wanted(name) and not is_skipped(name) and config, options
    )
    swap.require_any()
    swap.apply(probe)
    matched = match_layers(model, swap.layers)
    if verbose:
        print(swap.report())
        if match:
            print(matched + _describe_change(model, example_input, traced.outputs))
    return model


def trace_example(model: nn.Module, example: Any) -> tuple[Trace, Probe]:
    """Run the model on the user's example. The probe has that example's shapes."""
    batch_size = _batch_size(_arguments(example))
    return trace(model, lambda: _run(model, example), batch_size), Probe.like(*_arguments(example))


def _run(model: nn.Module, example: Any) -> Any:
    args, kwargs = copy_of(_arguments(example))
    try:
        outputs = model(*args, **kwargs)
    except Exception as error:
        raise InputError(f"The model fails on example_input: {error}") from error
    if any(y.isnan().any() for y in _floats_in(outputs)):
        raise InputError("The model's output for example_input is not a number.")
    return outputs


def _describe_change(model: nn.Module, example: Any, before: Any) -> str:
    """Say how far the swap has moved the outputs, unless they are choices such as boxes."""
    if any(isinstance(y, Tensor) and not y.is_floating_point() for y in tree_flatten(before)[0]):
        return ""
    with evaluating(model), without_consequences(model), running_on(None):
        old, new = _floats_in(before), _floats_in(_run(model, example))
    if not old or [y.shape for y in old] != [y.shape for y in new]:
        return ""
    a, b = (torch.cat([y.flatten().float().cpu() for y in each]) for each in (old, new))
    change = (b - a).nan_to_num(0).norm() / a.nan_to_num(0, 0, 0).norm().clamp(min=1e-12)
    return f" On the example, the model's outputs move by {change:.1%}."


def _floats_in(outputs: Any) -> list[Tensor]:
    return [y for y in tree_flatten(outputs)[0] if isinstance(y, Tensor) and y.is_floating_point()]


def check_model(model: Any) -> None:
    """Refuse what is no module, or is wrapped already."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, got {type(model).__name__}.")
    is_wrapped = isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel)
    if is_wrapped or isinstance(model, torch.jit.ScriptModule) or hasattr(model, "_orig_mod"):
        raise InputError("Swap the activations before you wrap, script or compile the model.")


def _arguments(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example, Mapping):
        return (), dict(example)
    return example if isinstance(example, tuple) else (example,), {}


def _batch_size(inputs: Any) -> int:
    tensors = [x for x in tree_flatten(inputs)[0] if isinstance(x, Tensor) and x.ndim]
    if not tensors or not tensors[0].numel():
        raise InputError(
            "example_input must hold a batch of images, such as a tensor (N, C, H, W)."
        )
    return len(tensors[0])


def _chooser(model: nn.Module, patterns: str | Sequence[str]) -> Callable[[str], bool]:
    """Make a test of whether a name, or a module above it, fits one of the patterns."""
    patterns = [patterns] if isinstance(patterns, str) else list(patterns)
    names = [name for name, _ in model.named_modules(remove_duplicate=False)]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(
                f"The model has no module {pattern!r}.{suggest(pattern, names)} "
                f"Its parts are {abridge([name for name, _ in model.named_children()], 12)}."
            )
    return lambda name: any(fnmatchcase(name, p) or fnmatchcase(name, f"{p}.*") for p in patterns)
