"""Recognises an ordinary activation by what it computes, whichever library's class it is."""

import copy
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..adashift import NO_CEILING, AdaShift
from ..gates import GATES
from ..record import RECORD_KEY

_KNOWN = {
    kind.__name__: kind for kind in (nn.ReLU, nn.ReLU6, nn.SiLU, nn.GELU, nn.Mish, nn.Hardswish)
}
# Other classes that a checkpoint's record can name.
_ALIASES = dict(Swish=nn.SiLU, HSwish=nn.Hardswish, LeakyReLU=nn.LeakyReLU)
# By signature: the gates of the layers that have a sharpness and nothing else.
_UNSHIFTED = {f"AdaShift({gate.__name__}, CG1)": gate for gate in GATES.values()} | dict(
    SiLU=GATES["sigmoid"]
)
_FAR = 1000.0
# The largest gap to x σ(kx) that is still a match. Mish is within it, and softplus is not.
_IMITABLE_GAP = 0.2


class Curve(NamedTuple):
    """An elementwise function."""

    name: str
    function: Callable[[Tensor], Tensor]
    # It passes large values, as sigmoid and tanh do not.
    is_rectifier: bool
    # It is ReLU, but for a leak and a ceiling, so that the sharpest gate is the nearest.
    has_corner: bool
    is_imitable: bool
    leak: float = 0
    ceiling: float = NO_CEILING
    # It is x times a straight ramp. Under the nearest sigmoid, MobileNetV3 loses its answers.
    has_ramp: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        # It may work in place.
        return self.function(x.clone())

    @property
    def is_bounded(self) -> bool:
        return (self.leak, self.ceiling) != (0, NO_CEILING)

    def make_room_in(self, layer: AdaShift) -> None:
        layer.make_room(bounds=self.is_bounded, ramp=self.has_ramp)


def curve_of(module: nn.Module) -> Curve | None:
    """The module's curve. None unless it has no state, and is elementwise and not linear."""
    if module.state_dict(keep_vars=True).keys() - {RECORD_KEY}:
        return None
    x = _grid()
    try:
        module = copy.deepcopy(module).eval()
        y, mirrored = (_evaluate(module, each) for each in (x, x.flip(0).roll(7)))
        low, high, higher = _evaluate(module, x.new_tensor([-_FAR, _FAR, 2 * _FAR])).tolist()
        is_elementwise = y.shape == x.shape and torch.allclose(y.flip(0).roll(7), mirrored)
    except Exception:  # Most modules take other input than this.
        return None
    if not is_elementwise or y.diff(n=2).abs().max() < 1e-9:
        return None
    leak, ceiling = round(-low / _FAR, 6) + 0.0, high if high == higher else NO_CEILING
    has_corner = ceiling > 1 and _is_near(y, torch.maximum(x, leak * x).clamp(max=ceiling), 1e-9)
    names = (name for name, kind in _KNOWN.items() if _is_near(y, kind()(x), 1e-3))
    name = next(names, "LeakyReLU" if has_corner and leak else type(module).__name__)
    if has_corner:
        return Curve(name, module, True, True, True, leak, ceiling)
    nearest = x * torch.sigmoid(fit_sharpness(lambda k: x * torch.sigmoid(k * x), y) * x)
    return Curve(
        name,
        module,
        high > 1,
        False,
        _is_near(y, nearest, _IMITABLE_GAP),
        has_ramp=name == "Hardswish",
    )


@cache
def curve_named(name: str) -> Curve | None:
    kind = (_KNOWN | _ALIASES).get(name)
    return None if kind is None else curve_of(kind())


def recorded_curve(signature: str, entries: Mapping[str, Tensor]) -> Curve | None:
    """The function of a checkpoint's layer without parameters, if we know it."""
    if signature not in _UNSHIFTED or "sharpness" not in entries:
        return curve_named(signature)
    leak, ceiling = entries["bounds"].tolist() if "bounds" in entries else (0, NO_CEILING)
    has_ramp, sharpness = bool(entries.get("ramp", 0) > 0.5), entries["sharpness"].item()
    gate = nn.Hardsigmoid() if has_ramp else _UNSHIFTED[signature]()
    function = partial(_gated, gate, sharpness, leak, ceiling)
    name = signature if sharpness == 1 and not has_ramp else f"a matched {signature}"
    return Curve(name, function, True, False, True, leak, ceiling, has_ramp)


def _gated(gate: nn.Module, sharpness: float, leak: float, ceiling: float, x: Tensor) -> Tensor:
    return (x * (leak + (1 - leak) * gate(sharpness * x))).clamp(max=ceiling)


def starts_as(layer: nn.Module, curve: Curve, channels: int) -> bool:
    """Whether a new layer computes the curve already, as fractional ReLU does ReLU."""
    if getattr(layer, "needs_conv", False) or getattr(layer, "needs_shortcut", False):
        return False
    x = _grid().float()
    with torch.no_grad():
        y = copy.deepcopy(layer).cpu().float().eval()(x.repeat(1, channels, 1, 1))
    return bool(((y - curve(x)).abs() <= 0.02 * x.abs() + 1e-4).all())


def fit_sharpness(gated: Callable[[Tensor], Tensor], target: Tensor) -> float:
    """The k for which `gated(k)` is nearest to `target` in least squares, to four digits."""
    centre, reach = 0.0, 12.0
    for _ in range(8):
        powers = torch.linspace(centre - reach, centre + reach, 13).to(target)
        errors = (gated(2 ** powers[:, None]) - target).square().sum(dim=1)
        centre, reach = powers[errors.argmin()].item(), reach / 6
    return float(f"{2**centre:.4g}")


def _grid() -> Tensor:
    return torch.linspace(-8, 8, 129, dtype=torch.float64, device="cpu")


def _evaluate(module: nn.Module, x: Tensor) -> Tensor:
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        return module(x.clone().view(1, 1, 1, -1)).flatten()


def _is_near(a: Tensor, b: Tensor, gap: float) -> bool:
    return bool((a - b).abs().max() <= gap)
