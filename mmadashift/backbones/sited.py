"""The base of backbones that give each site an activation of its own."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..activations.act_cfg import build_activation
from ..activations.adashift import AdaShift
from ..activations.schemes import LayerConfig
from ..activations.sites import Site
from ..activations.swap.matching import Matcher
from ..activations.swap.passes import draws_apart
from ..errors import InputError
from .checked import CheckedBackbone


class Slot(NamedTuple):
    """Where an activation sits, and what it is given there. The stem is stage 0."""

    stage: int
    site: str
    path: str
    channels: int
    norm: nn.Module
    has_conv: bool = True
    has_shortcut: bool = False


class SitedBackbone(CheckedBackbone):
    """A subclass builds the stock backbone, lists its `slots`, and calls `place_activations`."""

    # Offered to each layer that takes them.
    layer_defaults: ClassVar[dict[str, Any]] = dict(inplace=True)

    def slots(self) -> Iterator[Slot]:
        raise NotImplementedError

    def place_activations(
        self,
        layers: Mapping[str, LayerConfig],
        stock_stages: int,
        strength: float | None,
        match: bool,
    ) -> None:
        self.matcher = Matcher(self, strength, match)
        stock = dict(type=self.stock_activation)
        with draws_apart():
            for slot in self.slots():
                config = stock if slot.stage <= stock_stages else layers.get(slot.site, stock)
                layer = build_activation(config, channels=slot.channels, **self.layer_defaults)
                _check_fit(layer, slot)
                if isinstance(layer, AdaShift):
                    self.stock_curve.make_room_in(layer)
                owner, _, name = slot.path.rpartition(".")
                self.get_submodule(owner).add_module(name, layer)
        last_stage = max(slot.stage for slot in self.slots())
        if not -1 <= stock_stages <= last_stage:
            raise InputError(
                f"stock_stages must lie between -1 and {last_stage}, got {stock_stages}"
            )
        self.stock_stages = stock_stages
        self._freeze_activations()

    def activation_sites(self) -> list[Site]:
        norm_eval = getattr(self, "norm_eval", False)
        return [
            Site(
                name=slot.path,
                stage=slot.stage,
                activation=self.get_submodule(slot.path),
                frozen=slot.stage <= self.frozen_stages,
                frozen_norm=(norm_eval and isinstance(slot.norm, _BatchNorm))
                or not any(parameter.requires_grad for parameter in slot.norm.parameters()),
            )
            for slot in self.slots()
        ]

    def train(self, mode: bool = True) -> "SitedBackbone":
        super().train(mode)
        self._freeze_activations()
        # The stock backbones return None, which breaks `model = model.eval()`.
        return self

    def _freeze_activations(self) -> None:
        for slot in self.slots():
            if slot.stage <= self.frozen_stages:
                self.get_submodule(slot.path).eval().requires_grad_(False)


def _check_fit(layer: nn.Module, slot: Slot) -> None:
    name = type(layer).__name__
    if getattr(layer, "needs_shortcut", False) and not slot.has_shortcut:
        raise InputError(
            f"{name} merges the two branches of a ResNet block, so it fits the site act3 alone, "
            f"not {slot.site}. Give act_cfg as a scheme such as adashift-ma-n1, or per site."
        )
    if getattr(layer, "needs_conv", False) and not slot.has_conv:
        raise InputError(f"{name} needs a convolution before it, and this backbone has none there.")
