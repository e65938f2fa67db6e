"""What a backbone that places its own activations tells of them."""

from typing import NamedTuple, Protocol, runtime_checkable

from torch import nn


class Site(NamedTuple):
    """One activation of a backbone. The stem is stage 0."""

    name: str
    stage: int
    activation: nn.Module
    frozen: bool
    frozen_norm: bool

    @property
    def signature(self) -> str:
        return getattr(self.activation, "signature", type(self.activation).__name__)


@runtime_checkable
class HasSites(Protocol):
    def activation_sites(self) -> list[Site]: ...


def sited_prefixes(model: nn.Module) -> tuple[str, ...]:
    """How the names inside each such backbone of the model begin."""
    named = (name for name, module in model.named_modules() if isinstance(module, HasSites))
    return tuple(f"{name}." if name else "" for name in named)
