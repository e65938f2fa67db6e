"""Finds the standard deviation of each site's input from the weights alone.

The model runs once on noise. A trained BatchNorm then standardises that batch itself, so what
follows it has the size that it has on real images, whatever their range.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...ops.branches import Branch, add_branches
from ...ops.fused.dispatch import running_on
from . import probes
from .curves import Curve
from .passes import evaluating, without_consequences
from .site import Sited

# The size of a weight's input where nothing tells. It is small, since a sharper gate is safe.
_ASSUMED_INPUT = 0.1


def measure_spreads(
    model: nn.Module, sites: Sequence[Sited], origins: Mapping[Any, Curve]
) -> list[float]:
    """The spread at each of `sites`, while the layers of `origins` compute those curves."""
    found: dict[nn.Module, float] = {}

    def replace(origin: Curve, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        given = (each for each in inputs if each is not None)
        x = add_branches(*(each if isinstance(each, Branch) else Branch(each) for each in given))
        if 0 < (spread := x.float().std(correction=0).item() if x.numel() else 0) < math.inf:
            # A layer that runs several times must be sharp enough for each.
            found[layer] = min(spread, found.get(layer, math.inf))
        return origin(x)

    with ExitStack() as stack:
        for context in (evaluating(model), without_consequences(model), running_on(None)):
            stack.enter_context(context)
        for layer, origin in origins.items():
            stack.enter_context(layer.register_forward_hook(partial(replace, origin)))
        for part in (each for each in model.modules() if probes.ATTRIBUTE in vars(each)):
            if not set(part.modules()).isdisjoint(s.layer for s in sites if s.layer not in found):
                # The user may have cut off its head since. The sites that it reaches still count.
                with suppress(Exception), _BatchStatistics():
                    vars(part)[probes.ATTRIBUTE].run(part)
        return [found.get(each.layer) or _estimate(model, each) for each in sites]


class _BatchStatistics(TorchFunctionMode):
    """Has each trained BatchNorm use the statistics of its input, on this rank alone."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm and _is_trained(args[1]) and args[0][:, 0].numel() > 1:
            return func(args[0], None, None, **kwargs | dict(training=True))
        return func(*args, **(kwargs or {}))


def _is_trained(running_mean: Tensor | None) -> bool:
    """Whether a norm has statistics. A new one has none, nor one that has them folded in."""
    return running_mean is not None and bool(running_mean.any())


def _estimate(model: nn.Module, sited: Sited) -> float:
    """The spread at a site that no probe reaches, from the norm or the weight before it."""
    weights = dict(model.named_parameters(remove_duplicate=False))
    spread = 1.0
    if (weight := weights.get(sited.source or "")) is not None:
        spread = _ASSUMED_INPUT * weight.float().norm().item() / math.sqrt(len(weight))
    name = sited.find(next(iter(sited.site.norms), None))
    if f"{name}.weight" in weights and f"{name}.bias" in weights:
        norm: Any = model.get_submodule(str(name))
        if not hasattr(norm, "running_mean") or _is_trained(norm.running_mean):
            spread = 1
        gain, bias = norm.weight.float(), norm.bias.float()
        spread = math.sqrt(spread**2 * gain.square().mean() + bias.var(correction=0))
    return spread if 0 < spread < math.inf else 1
