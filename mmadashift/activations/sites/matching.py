"""Gives each gate the sharpness at which it computes what the weights were trained with.

ReLU has no scale and a gate has one, so the sharpness is a strength over the spread of the site's
input. No image is needed for that, so a match is complete as soon as the weights have loaded.
"""

from collections.abc import Mapping

import torch
from torch import nn

from ..adashift import AdaShift
from ..gates import SigmoidGate
from .curves import Curve, fit_sharpness, starts_as
from .site import Site, sites_in
from .spreads import measure_spreads

DEFAULT_STRENGTH = 64
_SIGMOID_SHARPNESS = dict(SiLU=1.0, GELU=1.702)
# fp16 must hold it.
_GREATEST_SHARPNESS = 6e4


def can_keep(layer: nn.Module, site: Site, origin: Curve | None) -> bool:
    """Whether the layer can start as the function that the weights were trained with."""
    if isinstance(layer, AdaShift):
        return site.options.is_on and origin is not None and origin.is_imitable
    return origin is not None and starts_as(layer, origin, site.channels)


@torch.no_grad()
def match_layers(model: nn.Module, origins: Mapping[nn.Module, Curve | None]) -> str:
    """Fit these layers of the model to weights of those curves. Returns a line that says so."""
    sites = {each.layer: each for each in sites_in(model) if each.layer in origins}
    kept = {m: old for m, old in origins.items() if old and can_keep(m, sites[m].site, old)}
    gates = {layer: old for layer, old in kept.items() if isinstance(layer, AdaShift)}
    for layer in origins:
        if isinstance(layer, AdaShift):
            layer.set_curve()
    unknown = [sites[layer] for layer, old in gates.items() if not _known_sharpness(layer, old)]
    found = measure_spreads(model, unknown, gates) if unknown else []
    spreads = {each.layer: spread for each, spread in zip(unknown, found, strict=True)}

    strengths = set()
    for layer, old in gates.items():
        strength = sites[layer].site.options.strength or DEFAULT_STRENGTH
        layer.set_curve(leak=old.leak, ceiling=old.ceiling, ramp=old.has_ramp)
        layer.calm_shifts()
        sharpness = _known_sharpness(layer, old) or _sharpness(layer, old, spreads[layer], strength)
        layer.sharpness.fill_(sharpness)
        strengths |= {strength} if old.has_corner else set()

    at_strength = "".join(f" at strength {strength:g}" for strength in sorted(strengths)[:1])
    others = len(origins) - len(kept)
    outcome = f"{'partly ' if others else ''}matched{at_strength}" if kept else "unmatched"
    for each in sites.values():
        each.site.outcome = outcome
    return _summary(kept, others, at_strength)


def start_of(model: nn.Module) -> str:
    """How the model's activations were matched to its starting weights, if any were new."""
    return ", ".join(dict.fromkeys(filter(None, (each.site.outcome for each in sites_in(model)))))


def _known_sharpness(layer: AdaShift, origin: Curve) -> float | None:
    """The sharpness, if it does not depend on the input."""
    if origin.has_ramp and layer.ramp is not None and origin.name == "Hardswish":
        return 1
    return _SIGMOID_SHARPNESS.get(origin.name) if type(layer.gate) is SigmoidGate else None


def _sharpness(layer: AdaShift, origin: Curve, spread: float, strength: float) -> float:
    # The quantiles of a normal input.
    x = torch.special.ndtri(torch.linspace(0.002, 0.998, 250)).to(layer.sharpness.device)
    if not origin.has_corner:
        return fit_sharpness(lambda k: layer.response(spread * x, k), origin(spread * x))
    # A steeper gate than the sigmoid needs less, so that a strength suits any gate.
    factor = fit_sharpness(lambda k: 2 * x * layer.gate(2 * k * x), 2 * x * torch.sigmoid(2 * x))
    return min(float(f"{factor * strength / spread:.4g}"), _GREATEST_SHARPNESS)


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
