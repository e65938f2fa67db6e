"""Measures one site for `matching`, and finds its sharpness."""

import math

import torch
from torch import Tensor

from ...errors import InputError
from ..adashift import AdaShift
from ..gates import SigmoidGate
from .curves import Curve, fit_sharpness

_SIGMOID_SHARPNESS = dict(SiLU=1.0, GELU=1.702)
_SAMPLE_SIZE = 4096
# fp16 must hold it.
_GREATEST_SHARPNESS = 6e4


class StandIn:
    """Runs in a waiting layer's place: as the old activation, or as the gate without its shift.

    With no shift in the measurement, every scheme and its control get the same sharpness.
    """

    def __init__(self, layer: AdaShift, origin: Curve) -> None:
        self.layer, self.origin, self.is_watching = layer, origin, False
        self._spread: float | None = None
        self._inputs: Tensor | None = None
        # How far the last trial moved the output.
        self.change = 0.0

    def watch(self, sharpness: float | None) -> None:
        """Be the gate at this sharpness in the next pass, or the old activation if None."""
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


def _steepness(layer: AdaShift) -> float:
    """How many times steeper than the sigmoid the gate is, so that a strength suits any gate."""
    x = torch.linspace(-6, 6, 121, device=layer.sharpness.device)
    with torch.no_grad():
        return 1 / fit_sharpness(lambda k: x * layer.gate(k * x), x * torch.sigmoid(x))


def _sample(x: Tensor) -> Tensor:
    draws = torch.Generator().manual_seed(0)
    places = torch.randint(x.numel(), (_SAMPLE_SIZE,), generator=draws, device="cpu")
    return x.flatten()[places.to(x.device)].float()
