"""Decides which of a traced model's activations are replaced, and replaces them."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import nn

from ...errors import InputError, abridge
from ..act_cfg import ActConfig, build_activation, layers_by_site
from ..adashift import AdaShift
from ..base import Activation
from ..schemes import LayerConfig
from ..sites import sited_prefixes
from .curves import Curve
from .holders import AsMap, CallSite, Foreign, OnCopy, PerCall
from .passes import draws_apart
from .tracing import Slot, Trace, Use

FROZEN = "in frozen stages"
_SAME = "that are this activation already"


class Placed(NamedTuple):
    layer: Activation
    stock: Curve
    # The name of the weight before it.
    source: str | None


class Plan:
    """Builds the new layers, and leaves the model as it is until `apply`.

    Args:
        is_chosen: Whether the user wants the activation of this name swapped.
        is_trained: Whether the weights have a layer there, which a frozen stage then needs too.
        match: Leave alone what no gate can be matched to.
    """

    def __init__(
        self,
        model: nn.Module,
        traced: Trace,
        scheme: ActConfig,
        is_chosen: Callable[[str], bool],
        *,
        match: bool,
        is_trained: Callable[[str], bool] = lambda path: False,
    ) -> None:
        self.model, self._match, self._is_trained = model, match, is_trained
        self.left: dict[str, list[str]] = defaultdict(list)
        self._layers: list[tuple[Slot, dict[CallSite, Activation]]] = []
        config = layers_by_site(scheme, ("all",), is_resnet=False, is_bottleneck=False).get("all")
        if config is None:
            raise InputError("The scheme stock changes nothing.")
        ours = sited_prefixes(model)
        ran = {slot.module for slot in traced.slots if slot.uses}
        with draws_apart():
            for slot in traced.slots:
                # A second name for a module that ran is no site.
                if not slot.curve.is_rectifier or (not slot.uses and slot.module in ran):
                    continue
                if not is_chosen(slot.path):
                    self.left["that were not chosen"].append(slot.path)
                elif slot.path.startswith(ours):
                    self.left["that our backbone's act_cfg decides"].append(slot.path)
                else:
                    self._plan_slot(slot, config)
        for name in filter(is_chosen, traced.functional):
            self.left["functional calls, which no module holds"].append(name)
        for name, module in model.named_modules():
            if isinstance(module, nn.PReLU) and is_chosen(name):
                self.left["with learned parameters of their own"].append(name)

    @property
    def placed(self) -> list[Placed]:
        return [
            Placed(layer, slot.curve, slot.uses[site].facts.source)
            for slot, layers in self._layers
            for site, layer in layers.items()
        ]

    @property
    def has_it_already(self) -> bool:
        return _SAME in self.left

    def describe_left(self) -> Iterator[str]:
        for reason, names in self.left.items():
            yield f"{len(names)} {reason} ({abridge(list(dict.fromkeys(names)), 2)})"

    def report(self) -> str:
        names = " and ".join(dict.fromkeys(each.layer.signature for each in self.placed))
        left = "; ".join(self.describe_left())
        done = f"Swapped {len(self.placed)} activations" + f" for {names}" * bool(names)
        return f"{done}. Left alone: {left or 'none'}."

    def require_any(self) -> None:
        if not self._layers:
            left = "; ".join(self.describe_left())
            raise InputError(
                f"There is no activation to swap in this {type(self.model).__name__}. "
                + (f"It has {left}." if left else "It has no module such as ReLU, GELU or SiLU.")
            )

    def apply(self) -> None:
        for slot, layers in self._layers:
            held = {site: _held(layer, slot, site) for site, layer in layers.items()}
            if len(slot.uses) == 1:
                (module,) = held.values()
            else:
                axes = {site: use.channel_axis for site, use in slot.uses.items()}
                module = PerCall(slot.owner, held, slot.calls, axes, slot.module)
            slot.put(module.train(slot.module.training))
            _adapt_owner(slot.owner)

    def _plan_slot(self, slot: Slot, config: LayerConfig) -> None:
        if not slot.uses:
            self.left["that did not run"].append(slot.path)
        layers = {}
        for site, use in slot.uses.items():
            reason = self._reason_to_leave(slot, use)
            if not reason:
                layer = self._build(config, slot, use)
                reason = _SAME if layer.signature == slot.curve.name else None
            if reason:
                self.left[reason].append(slot.path)
            else:
                layers[site] = layer
        if layers:
            self._layers.append((slot, layers))

    def _reason_to_leave(self, slot: Slot, use: Use) -> str | None:
        if use.facts.is_pooled:
            return "after global pooling, as in squeeze-and-excitation gates"
        if use.facts.is_weight or use.ndim < 2 or not use.channel_axis:
            return "that are given no features of an image"
        if use.facts.learns is False and not self._is_trained(slot.path):
            return FROZEN
        if slot.is_used_in_place:
            return "whose work in place the model relies on"
        if self._match and not slot.curve.is_imitable:
            return f"{slot.curve.name}, which only match=False swaps since no gate imitates it"
        return None

    def _build(self, config: LayerConfig, slot: Slot, use: Use) -> Activation:
        built = build_activation(config, channels=use.channels)
        layer = built if isinstance(built, Activation) else Foreign(use.channels, built)
        if layer.needs_shortcut or layer.needs_conv:
            raise InputError(
                f"{type(layer).__name__} needs more than the map that an activation is given. "
                "It fits our backbones alone."
            )
        if isinstance(layer, AdaShift):
            slot.curve.make_room_in(layer)
        layer.records_itself = True
        source = use.facts.source
        weight = self.model.get_parameter(source) if source else next(self.model.parameters(), None)
        if weight is not None and weight.is_floating_point():
            layer.to(weight.device, weight.dtype)
        return layer.requires_grad_(use.facts.learns is not False)


def _held(layer: Activation, slot: Slot, site: CallSite) -> nn.Module:
    use = slot.uses[site]
    layout = use.batch_axis, use.channel_axis, use.ndim
    held = layer if layout == (0, 1, 4) else AsMap(layer, *layout)
    return OnCopy(held) if slot.loses_its_input else held


def _adapt_owner(owner: nn.Module) -> None:
    if isinstance(owner, nn.TransformerEncoderLayer):
        # Its fast path for inference would go on computing the activation that it was built with.
        owner.activation_relu_or_gelu = 0
    elif "mmcv.cnn" in sys.modules:
        from .conv_modules import fuse_norm

        fuse_norm(owner)
