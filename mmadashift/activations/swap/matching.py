"""Gives each gate the sharpness at which it computes what the weights were trained with.

ReLU has no scale and a gate has one, so the sharpness is a strength over the spread of the site's
input. Measuring that needs images, and a checkpoint comes without any. So a layer waits from the
loading until the model's first call, which works under every runner.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Real
from typing import Any

import torch
from torch import distributed, nn

from ...errors import InputError
from ...ops.fused.dispatch import is_recording
from ..adashift import AdaShift
from .curves import Curve, starts_as
from .passes import copy_of, without_consequences
from .stand_in import StandIn

# Without a given strength, the first of these that keeps the outputs.
_STRENGTHS = (8, 16, 32, 64)
# How far the activations' outputs may then move, relative to their size.
_TOLERANCE = 0.05

logger = logging.getLogger("mmadashift")


class Matcher:
    """Matches the layers under `model`. Its options are those of `swap_activations`."""

    def __init__(self, model: nn.Module, strength: float | None = None, match: bool = True) -> None:
        check_options(strength, match)
        self.strength, self.is_on = strength, match
        self._origins: dict[nn.Module, Curve | None] = {}
        # Those whose sharpness each rank has measured for itself.
        self._unshared: list[AdaShift] = []
        # The last start in a few words, for a comparison's table.
        self.outcome = ""
        model.register_forward_pre_hook(self._before_call, with_kwargs=True)

    def can_keep(self, layer: nn.Module, origin: Curve | None) -> bool:
        """Whether the layer can start as the function that the weights were trained with."""
        if isinstance(layer, AdaShift):
            return self.is_on and origin is not None and origin.is_imitable
        return origin is not None and starts_as(layer, origin, getattr(layer, "channels", 1))

    def expect(self, layer: nn.Module, origin: Curve | None) -> None:
        """The weights around `layer` come from another activation; None if from an unknown one."""
        self.forget(layer)
        self._origins[layer] = origin
        if isinstance(layer, AdaShift):
            layer.set_curve()
            if origin is not None and self.can_keep(layer, origin):
                layer.set_curve(0, leak=origin.leak, ceiling=origin.ceiling, ramp=origin.has_ramp)
                layer.calm_shifts()
                layer.stand_in = StandIn(layer, origin)

    def forget(self, layer: nn.Module) -> None:
        """The weights around `layer` were trained with it."""
        self._origins.pop(layer, None)
        if isinstance(layer, AdaShift):
            layer.stand_in = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside, a layer that waits to be matched runs the weights' own activation."""
        origins, self._origins = self._origins, {}
        waiting = {m: m.stand_in for m in origins if isinstance(m, AdaShift) and m.stand_in}
        for layer in waiting:
            if origin := origins[layer]:
                layer.stand_in = origin.__call__
        try:
            yield
        finally:
            self._origins = origins
            for layer, stand_in in waiting.items():
                layer.stand_in = stand_in

    def match(self, model: nn.Module, args: Any, kwargs: Any) -> str:
        """Measure on these inputs. Returns a line that says what was matched."""
        sites = [site for layer in self._origins if (site := getattr(layer, "stand_in", None))]

        def run(strength: float | None) -> None:
            for site in sites:
                site.watch(strength and site.sharpness(strength))
            try:
                with without_consequences(model):
                    positional, named = copy_of((args, kwargs))
                    model.forward(*positional, **named)
            finally:
                for site in sites:
                    site.is_watching = False

        at_strength = effect = ""
        if sites:
            run(None)
            strength, change = self._choose_strength(sites, run, model.training)
            for site in sites:
                site.layer.sharpness.fill_(site.sharpness(strength))
                site.layer.stand_in = None
            if _has_other_ranks():
                self._unshared = [site.layer for site in sites]
            if any(site.origin.has_corner for site in sites):
                at_strength = f" at strength {strength:g}"
            effect = f", which moves their outputs by {change:.1%}"
        origins, self._origins = self._origins, {}
        kept = {layer: old for layer, old in origins.items() if old and self.can_keep(layer, old)}
        others = len(origins) - len(kept)
        self.outcome = "partly " * bool(others) + f"matched{at_strength}" if kept else "unmatched"
        return _summary(kept, others, at_strength + effect)

    def _choose_strength(
        self, sites: list[StandIn], run: Callable[[float], None], is_training: bool
    ) -> tuple[float, float]:
        has_choice = self.strength is None and any(site.origin.has_corner for site in sites)
        best = (0.0, math.inf)
        for strength in _STRENGTHS if has_choice else (self.strength or _STRENGTHS[0],):
            run(strength)
            change = torch.tensor(max(site.change for site in sites))
            if is_training and _has_other_ranks():
                # All ranks must make the same passes, for SyncBN's sake.
                change = change.to(sites[0].layer.sharpness.device)
                distributed.broadcast(change, 0)
            if best[0] and not change < 0.8 * best[1]:
                break  # What is left has another cause than the strength.
            best = strength, change.item()
            if change <= _TOLERANCE:
                break
        return best

    def _before_call(self, model: nn.Module, args: Any, kwargs: Any) -> None:
        if self._origins or (self._unshared and model.training):
            self._catch_up(model, args, kwargs)

    @torch._disable_dynamo
    def _catch_up(self, model: nn.Module, args: Any, kwargs: Any) -> None:
        if is_recording():
            return
        if self._origins:
            logger.info(self.match(model, args, kwargs))
        # Only in training, since one rank may evaluate alone.
        if self._unshared and model.training:
            for layer in self._unshared if _has_other_ranks() else ():
                distributed.broadcast(layer.sharpness, 0)
            self._unshared = []


def start_of(model: nn.Module) -> str:
    """How the model's activations were matched to its starting weights, if any were new."""
    return ", ".join(dict.fromkeys(filter(None, (each.outcome for each in _matchers(model)))))


@contextmanager
def matching_paused(model: nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        for matcher in _matchers(model):
            stack.enter_context(matcher.paused())
        yield


def _matchers(model: nn.Module) -> list[Matcher]:
    hooks = (hook for part in model.modules() for hook in part._forward_pre_hooks.values())
    owners = (getattr(hook, "__self__", None) for hook in hooks)
    return [owner for owner in owners if isinstance(owner, Matcher)]


def _summary(kept: dict[nn.Module, Curve], others: int, details: str) -> str:
    sentences = []
    if kept:
        names = " and ".join(dict.fromkeys(origin.name for origin in kept.values()))
        sharpness = [layer.sharpness.item() for layer in kept if isinstance(layer, AdaShift)]
        ends = [f"{pick(sharpness):.4g}" for pick in (min, max) if sharpness]
        span = f" (sharpness {' to '.join(dict.fromkeys(ends))})" if ends else ""
        sentences.append(f"Matched {len(kept)} activations to {names}{span}{details}.")
    if others:
        sentences.append(
            f"{others} activations start unmatched: the weights were trained with another "
            "function, and must relearn."
        )
    return " ".join(sentences)


def check_options(strength: float | None, match: bool) -> None:
    is_number = isinstance(strength, Real) and not isinstance(strength, bool)
    if strength is not None and not (is_number and 0 < strength < math.inf):
        raise InputError(
            f"strength must be a positive number, got {strength!r}. "
            "For the paper's unmatched start, set match=False."
        )
    if not isinstance(match, bool):
        raise InputError(f"match must be True or False, got {match!r}")


def _has_other_ranks() -> bool:
    is_running = distributed.is_available() and distributed.is_initialized()
    return is_running and distributed.get_world_size() > 1
