"""The forms of the paper's ablation: other ways to combine x, a gate and up to two shifts."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Prototype(NamedTuple):
    """`terms(x, kappa, *shifts)` gives the gate's argument, and what the gate multiplies."""

    shifts: int
    has_kappa: bool
    terms: Callable[..., tuple[Tensor, Tensor]]


PROTOTYPES: dict[str | None, Prototype] = {
    None: Prototype(1, False, lambda x, kappa, shift: (x + shift, x)),
    "CG1": Prototype(0, False, lambda x, kappa: (x, x)),
    "CG2": Prototype(0, True, lambda x, kappa: (kappa * x, x)),
    "CG3": Prototype(1, False, lambda x, kappa, shift: (shift * x, x)),
    "CG4": Prototype(1, True, lambda x, kappa, shift: (kappa * x + shift, x)),
    "CG5": Prototype(2, False, lambda x, kappa, first, second: (first * x + second, x)),
    "CG6": Prototype(1, False, lambda x, kappa, shift: (x + shift, x + shift)),
    "CG7": Prototype(2, False, lambda x, kappa, first, second: (x + first, x + second)),
}
