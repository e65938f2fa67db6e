"""The forms of the paper's ablation: other ways to combine x, a gate and up to two shifts."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Prototype(NamedTuple):
    """`terms(x, k, kappa, *shifts)` gives the gate's argument, and what the gate multiplies.

    With the sharpness k, each is the paper's form of k x, divided by k.
    """

    shifts: int
    has_kappa: bool
    terms: Callable[..., tuple[Tensor, Tensor]]
    # The first shift multiplies x, so it does nothing at 1, and not at 0.
    shift_is_factor: bool = False


PROTOTYPES: dict[str | None, Prototype] = {
    None: Prototype(1, False, lambda x, k, kappa, shift: (k * x + shift, x)),
    "CG1": Prototype(0, False, lambda x, k, kappa: (k * x, x)),
    "CG2": Prototype(0, True, lambda x, k, kappa: (k * kappa * x, x)),
    "CG3": Prototype(1, False, lambda x, k, kappa, shift: (k * shift * x, x), True),
    "CG4": Prototype(1, True, lambda x, k, kappa, shift: (k * kappa * x + shift, x)),
    "CG5": Prototype(2, False, lambda x, k, kappa, one, two: (k * one * x + two, x), True),
    "CG6": Prototype(1, False, lambda x, k, kappa, shift: (k * x + shift, x + shift / k)),
    "CG7": Prototype(2, False, lambda x, k, kappa, one, two: (k * x + one, x + two / k)),
}
