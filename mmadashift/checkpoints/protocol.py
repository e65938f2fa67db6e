"""All that this package needs of our backbones, which lie above it."""

from collections.abc import Iterator
from typing import Any, ClassVar, Protocol, TypeGuard

from torch import nn

from ..activations.sites import HasSites
from ..activations.swap.matching import Matcher
from .reading import Weights


class Backbone(HasSites, Protocol):
    matcher: Matcher
    stock_activation: ClassVar[type[nn.Module]]

    def rename_weights(self, weights: Weights) -> Weights: ...

    # Those of any torch module.
    def named_modules(self) -> Iterator[tuple[str, nn.Module]]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: Weights, strict: bool) -> Any: ...


def is_ours(backbone: object) -> TypeGuard[Backbone]:
    return isinstance(backbone, HasSites)


def backbone_of(model: nn.Module) -> nn.Module | None:
    """The three libraries' models all have it under this name."""
    return dict(model.named_children()).get("backbone")
