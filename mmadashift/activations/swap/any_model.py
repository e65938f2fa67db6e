"""`swap_activations`, which needs torch alone."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten

from ...errors import InputError, abridge, suggest
from ..act_cfg import ActConfig, named_scheme
from .matching import Matcher, check_options
from .passes import copy_of, evaluating
from .placing import Placed, Plan
from .starts import SiteStart
from .tracing import trace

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
        example_input: A few real, preprocessed images. A tuple is the model's positional
            arguments, and a dict its named ones.
        strength: How sharp a gate is made in ReLU's place. A softer one gives the shift more
            room, and keeps less. By default it is sharp enough to keep the outputs.
        match: False gives the paper's layer, for a model that is not yet trained.
        layers, skip: The modules whose activations are swapped, and those whose are not. A name
            may have wildcards.
        verbose: Print what was swapped, left alone and matched.
    """
    named_scheme(scheme)
    check_options(strength, match)
    _check_model(model)
    args, kwargs = _arguments(example_input)
    is_wanted, is_skipped = _chooser(model, layers), _chooser(model, skip)

    def run() -> None:
        positional, named = copy_of((args, kwargs))
        try:
            outputs = model(*positional, **named)
        except Exception as error:
            raise InputError(f"The model fails on example_input: {error}") from error
        if any(isinstance(y, Tensor) and y.isnan().any() for y in tree_flatten(outputs)[0]):
            raise InputError("The model's output for example_input is not a number.")

    traced = trace(model, run, _batch_size((args, kwargs)))
    plan = Plan(model, traced, scheme, lambda p: is_wanted(p) and not is_skipped(p), match=match)
    plan.require_any()
    plan.apply()
    matcher = Matcher(model, strength, match)
    watch_loading(model, plan.placed, matcher)
    for each in plan.placed:
        matcher.expect(each.layer, each.stock)
    with evaluating(model):
        matched = matcher.match(model, args, kwargs)
    if verbose:
        print(plan.report() + f"\n{matched}" * match)
    return model


def watch_loading(
    model: nn.Module, placed: Sequence[Placed], matcher: Matcher, must_keep: bool = False
) -> None:
    """Have these layers matched whenever weights of another activation are loaded."""
    paths = {module: name for name, module in model.named_modules()}
    for layer, stock, source in placed:
        if source is not None:
            SiteStart(model, paths[layer], source, stock, matcher, must_keep)


def _check_model(model: Any) -> None:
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
    """Whether a name, or a module above it, fits a pattern."""
    patterns = [patterns] if isinstance(patterns, str) else list(patterns)
    names = [name for name, _ in model.named_modules(remove_duplicate=False)]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(
                f"The model has no module {pattern!r}.{suggest(pattern, names)} "
                f"Its parts are {abridge([name for name, _ in model.named_children()], 12)}."
            )
    return lambda name: any(fnmatchcase(name, p) or fnmatchcase(name, f"{p}.*") for p in patterns)
