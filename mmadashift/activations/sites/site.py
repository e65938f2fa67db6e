"""The description of one site, which backbones, tracing and ConvModules all give."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from torch import nn

from ...errors import InputError
from ..record import relative, resolve
from .curves import Curve

ATTRIBUTE = "activation_site"


@dataclass(frozen=True)
class MatchOptions:
    """The options `strength` and `match` of the backbones and of `swap_activations`."""

    strength: float | None = None
    is_on: bool = True

    def __post_init__(self) -> None:
        strength = self.strength
        is_number = isinstance(strength, Real) and not isinstance(strength, bool)
        if strength is not None and not (is_number and 0 < strength < math.inf):
            raise InputError(
                f"strength must be a positive number, got {strength!r}. "
                "For the paper's unmatched start, set match=False."
            )
        if not isinstance(self.is_on, bool):
            raise InputError(f"match must be True or False, got {self.is_on!r}")


@dataclass
class Site:
    """One place where an activation is applied. Its names are those in the model that made it."""

    path: str
    channels: int
    # The activation of weights that have no record here. None if that is unknown.
    stock: Curve | None
    # The key of the last weight before it.
    source: str | None
    # The norms whose outputs it alone is given, the main branch's first.
    norms: tuple[str, ...] = ()
    # Whether the model hands the layer a Branch with its convolution, and a shortcut beside it.
    has_conv: bool = False
    has_shortcut: bool = False
    # In our backbones: its name in an `act_cfg`, and its stage. The stem is stage 0.
    role: str = ""
    stage: int | None = None
    is_frozen: bool = False
    has_frozen_norm: bool = False
    # Where checkpoint format 3 has this site's layer, if not at `path`.
    former_path: str | None = None

    # Set as a layer is installed.
    options: MatchOptions = MatchOptions()
    config: dict[str, Any] | None = None
    inputs: Any = None
    # How the layer was last matched, in a few words.
    outcome: str = ""


class Sited(NamedTuple):
    """A layer at its site, under the name that it has in some model."""

    name: str
    layer: Any
    site: Site

    def find(self, other: str | None) -> str | None:
        """The name in that model of something that the site names. None if it lies outside."""
        return other and resolve(self.name, relative(self.site.path, other))

    @property
    def source(self) -> str | None:
        return self.find(self.site.source)


def sites_in(model: nn.Module, prefix: str = "") -> list[Sited]:
    """Each installed layer under each of its names, which begin with `prefix`."""
    named = model.named_modules(prefix=prefix.removesuffix("."), remove_duplicate=False)
    found = [Sited(name, m, vars(m)[ATTRIBUTE]) for name, m in named if ATTRIBUTE in vars(m)]
    # A ResNet's stem gets its layer after the stages have been built.
    return sorted(found, key=lambda each: math.inf if each.site.stage is None else each.site.stage)


def part_at(model: nn.Module, name: str) -> nn.Module | None:
    """The submodule of that name, if there still is one. It is quick enough for every step."""
    part: Any = model
    for step in name.split("."):
        part = None if part is None else part._modules.get(step)
    return part
