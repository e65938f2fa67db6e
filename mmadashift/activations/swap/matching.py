"""Gives each gate the sharpness at which it computes what the weights were trained with.

ReLU has no scale and a gate has one, so the sharpness is a strength over the spread of the site's
input. Measuring that needs images, and a checkpoint comes without any. So a layer waits from the
loading until the model's first call, which works under every runner.
"""

import logging
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor, distributed, nn

from ...errors import InputError
from ...ops.fused.dispatch import is_recording
from ..adashift import AdaShift
from ..gates import SigmoidGate
from .curves import Curve, fit_sharpness, starts_as
from .passes import copy_of, without_consequences

# Without a given strength, the first of these that keeps the outputs.
_STRENGTHS = (8, 16, 32, 64)
# How far the activations' outputs may then move, relative to their size.
_TOLERANCE = 0.05
_SIGMOID_SHARPNESS = dict(SiLU=1.0, GELU=1.702)
_SAMPLE_SIZE = 4096
# fp16 must hold it.
_GREATEST_SHARPNESS = 6e4

logger = logging.getLogger("mmadashift")


class Matcher:
    """Matches the layers under `model`. Its options are those of `swap_activations`."""

    def __init__(self, model: nn.Module, strength: float | None = None, match: bool = True) -> None:
        check_options(strength, match)
        self.strength, self.is_on = strength, match
        self._origins: dict[nn.Module, Curve | None] = {}
        # Those whose sharpness each rank has measured for itself.
        self._unshared: list[AdaShift] = []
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
                layer.set_curve(0, origin.leak, origin.ceiling, origin.has_ramp)
                layer.calm_shifts()
                layer.stand_in = _StandIn(layer, origin)

    def forget(self, layer: nn.Module) -> None:
        """The weights around `layer` were trained with it."""
        self._origins.pop(layer, None)
        if isinstance(layer, AdaShift):
            layer.stand_in = None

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

        details = ""
        if sites:
            run(None)
            strength, change = self._choose_strength(sites, run, model.training)
            for site in sites:
                site.layer.sharpness.fill_(site.sharpness(strength))
                site.layer.stand_in = None
            if _has_other_ranks():
                self._unshared = [site.layer for site in sites]
            if any(site.origin.has_corner for site in sites):
                details = f" at strength {strength:g}"
            details += f", which moves their outputs by {change:.1%}"
        line, self._origins = self._summary(details), {}
        return line

    def _choose_strength(
        self, sites: list["_StandIn"], run: Callable[[float], None], is_training: bool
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

    def _summary(self, details: str) -> str:
        kept = {
            layer: origin.name
            for layer, origin in self._origins.items()
            if origin and self.can_keep(layer, origin)
        }
        sentences = []
        if kept:
            names = " and ".join(dict.fromkeys(kept.values()))
            sharpness = [each.sharpness.item() for each in kept if isinstance(each, AdaShift)]
            ends = [f"{pick(sharpness):.4g}" for pick in (min, max) if sharpness]
            span = f" (sharpness {' to '.join(dict.fromkeys(ends))})" if ends else ""
            sentences.append(f"Matched {len(kept)} activations to {names}{span}{details}.")
        if others := len(self._origins) - len(kept):
            sentences.append(
                f"{others} activations start unmatched: the weights were trained with another "
                "function, and must relearn."
            )
        return " ".join(sentences)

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


class _StandIn:
    """Runs in a waiting layer's place: as the old activation, or as the gate without its shift.

    With no shift in the measurement, every scheme and its control get the same sharpness.
    """

    def __init__(self, layer: AdaShift, origin: Curve) -> None:
        self.layer, self.origin, self.is_watching = layer, origin, False
        self._spread: float | None = None
        self._inputs: Tensor | None = None
        self.change = 0.0

    def watch(self, sharpness: float | None) -> None:
        self.is_watching, self._trial, self._is_first_call = True, sharpness, True

    def __call__(self, x: Tensor) -> Tensor:
        if not self.is_watching:
            raise InputError(
                "This model has loaded weights of another activation, and matches its gates to "
                "them at its first call. Call it once on real images, as model(images), before "
                "you export it or call a part of it."
            )
        is_old = self._trial is None
        y = self.origin(x) if is_old else self.layer.response(x, self._trial).to(x.dtype)
        if not x.numel():
            return y
        if is_old:
            spread = x.float().std(correction=0).item()
            if not math.isfinite(spread):
                raise InputError("Cannot match the gates: the model's values are not finite.")
            # A layer that runs several times must be sharp enough for each.
            self._spread = min(spread, self._spread or math.inf)
        if self._is_first_call and is_old:
            self._inputs = _sample(x)
        elif self._is_first_call and self._inputs is not None:
            expected = self.origin(self._inputs)
            # Against the input, since a nearly dead site has no output to speak of.
            size = self._inputs.norm().clamp(min=1e-12)
            self.change = ((_sample(y) - expected).norm() / size).item()
        self._is_first_call = False
        return y

    def sharpness(self, strength: float) -> float:
        if self.origin.has_corner:
            # A site that these images did not reach is taken to follow a norm.
            spread = 1 if self._spread is None else max(self._spread, 1e-12)
            return min(strength / spread / _steepness(self.layer), _GREATEST_SHARPNESS)
        if type(self.layer.gate) is SigmoidGate and self.origin.name in _SIGMOID_SHARPNESS:
            return _SIGMOID_SHARPNESS[self.origin.name]
        x = self._inputs
        if x is None or not self._spread:
            x = torch.linspace(-3, 3, 61, device=self.layer.sharpness.device)
        return fit_sharpness(lambda k: self.layer.response(x, k), self.origin(x))


def check_options(strength: float | None, match: bool) -> None:
    is_number = isinstance(strength, Real) and not isinstance(strength, bool)
    if strength is not None and not (is_number and 0 < strength < math.inf):
        raise InputError(
            f"strength must be a positive number, got {strength!r}. "
            "For the paper's unmatched start, set match=False."
        )
    if not isinstance(match, bool):
        raise InputError(f"match must be True or False, got {match!r}")


def _steepness(layer: AdaShift) -> float:
    """How many times steeper than the sigmoid the gate is, so that a strength suits any gate."""
    x = torch.linspace(-6, 6, 121, device=layer.sharpness.device)
    with torch.no_grad():
        return 1 / fit_sharpness(lambda k: x * layer.gate(k * x), x * torch.sigmoid(x))


def _sample(x: Tensor) -> Tensor:
    draws = torch.Generator().manual_seed(0)
    places = torch.randint(x.numel(), (_SAMPLE_SIZE,), generator=draws, device="cpu")
    return x.flatten()[places.to(x.device)].float()


def _has_other_ranks() -> bool:
    is_running = distributed.is_available() and distributed.is_initialized()
    return is_running and distributed.get_world_size() > 1
