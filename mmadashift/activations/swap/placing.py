"""Decides which of a traced model's activations are replaced, and describes their sites."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from torch import nn

from ...errors import InputError, abridge
from ..act_cfg import ActConfig, layers_by_site
from ..record import signature_of
from ..schemes import LayerConfig
from ..sites.curves import Curve
from ..sites.installing import build_layer, install
from ..sites.passes import draws_apart
from ..sites.probes import Probe
from ..sites.site import ATTRIBUTE, MatchOptions, Site
from .holders import AsMap, OnCopy
from .per_call import PerCall, Turn
from .tracing import Found, Place, Trace

NOT_CHOSEN = "that were not chosen"
SAME = "that are this activation already"

# From an activation's name and the key of the weight before it.
Choice = Callable[[str, str | None], Any]


def layer_of(scheme: ActConfig) -> LayerConfig:
    """The one layer that a scheme has for the sites of any model."""
    config = layers_by_site(scheme, ("all",), is_resnet=False, is_bottleneck=False).get("all")
    if config is None:
        raise InputError("The scheme stock changes nothing.")
    return config


class Swap:
    """Builds the new layers, and leaves the model as it is until `apply`.

    Args:
        choose: Gives the config of an activation's new layer, or None to leave it.
        is_trained: Whether the weights have a layer there, which a frozen stage then needs too.
    """

    def __init__(
        self,
        model: nn.Module,
        traced: Trace,
        choose: Choice,
        options: MatchOptions,
        is_trained: Choice = lambda path, source: False,
    ) -> None:
        self.model, self._options = model, options
        self._choose, self._is_trained = choose, is_trained
        self.left: dict[str, list[str]] = defaultdict(list)
        # Each new layer, with the activation that it replaces.
        self.layers: dict[nn.Module, Curve] = {}
        self._chosen: list[tuple[Found, dict[Place, nn.Module]]] = []
        self._fused = 0
        ran = {each.module for each in traced.found if each.uses}
        with draws_apart():
            for found in traced.found:
                # A second name for a module that ran is no site.
                if found.curve.is_rectifier and (found.uses or found.module not in ran):
                    self._plan(found)
        self._give_norms(traced.norm_calls)
        self._places = {found.path: _holder(found, layers) for found, layers in self._chosen}
        for name in (name for name in traced.functional if choose(name, None)):
            self.left["functional calls, which no module holds"].append(name)
        for name, module in model.named_modules():
            if isinstance(module, nn.PReLU) and choose(name, None):
                self.left["with learned parameters of their own"].append(name)

    @property
    def sites(self) -> list[Site]:
        return [vars(layer)[ATTRIBUTE] for layer in self.layers]

    def require_any(self) -> None:
        if not self.layers:
            left = self._describe_left()
            raise InputError(
                f"There is no activation to swap in this {type(self.model).__name__}. "
                + (f"It has {left}." if left else "It has no module such as ReLU, GELU or SiLU.")
            )

    def apply(self, probe: Probe) -> None:
        self._fused = install(self.model, self._places, self._options, probe)
        for found, _ in self._chosen:
            if isinstance(held := self._places[found.path], PerCall):
                held.follow(found.owner)
            if isinstance(found.owner, nn.TransformerEncoderLayer):
                # Its fast path for inference would go on computing the old activation.
                found.owner.activation_relu_or_gelu = 0

    def report(self) -> str:
        names = " and ".join(dict.fromkeys(map(signature_of, self.layers)))
        details = f" for {names}, {self._fused} of them fused with their BatchNorm" if names else ""
        left = self._describe_left() or "none"
        return f"Swapped {len(self.layers)} activations{details}. Left alone: {left}."

    def _describe_left(self) -> str:
        return "; ".join(
            f"{len(names)} {reason} ({abridge(list(dict.fromkeys(names)), 2)})"
            for reason, names in self.left.items()
        )

    def _plan(self, found: Found) -> None:
        if not found.uses:
            is_chosen = self._choose(found.path, None)
            self.left["that did not run" if is_chosen else NOT_CHOSEN].append(found.path)
        layers = {}
        for place, use in found.uses.items():
            config = self._choose(found.path, use.facts.source)
            reason = self._reason_to_leave(found, place) if config else NOT_CHOSEN
            if not reason:
                site = Site(found.path, place.channels, found.curve, use.facts.source)
                layer = build_layer(self.model, site, config)
                reason = SAME if signature_of(layer) == found.curve.name else None
            if reason:
                self.left[reason].append(found.path)
            else:
                layers[place] = layer.requires_grad_(use.facts.learns is not False)
                self.layers[layer] = found.curve
        if layers:
            self._chosen.append((found, layers))

    def _reason_to_leave(self, found: Found, place: Place) -> str | None:
        use = found.uses[place]
        if ATTRIBUTE in vars(found.module):
            return "that our backbone's act_cfg decides"
        if use.facts.is_pooled:
            return "after global pooling, as in squeeze-and-excitation gates"
        if use.facts.is_weight or use.ndim < 2 or not place.channel_axis:
            return "that are given no features of an image"
        if use.facts.learns is False and not self._is_trained(found.path, use.facts.source):
            return "in frozen stages"
        if found.is_used_in_place:
            return "whose work in place the model relies on"
        if self._options.is_on and not found.curve.is_imitable:
            return f"{found.curve.name}, which only match=False swaps since no gate imitates it"
        return None

    def _give_norms(self, norm_calls: Counter[str]) -> None:
        """Tell each site the norms that can wait for it: those that feed new layers alone."""
        waiting = {
            layer: [n for o in found.uses[place].norm_outputs if o for n in o.waiting_norms()]
            for found, layers in self._chosen
            for place, layer in layers.items()
        }
        counts = Counter(norm for norms in waiting.values() for norm in norms)
        for layer, norms in waiting.items():
            whole = (norm for norm in norms if counts[norm] == norm_calls[norm])
            vars(layer)[ATTRIBUTE].norms = tuple(dict.fromkeys(whole))


def _holder(found: Found, layers: dict[Place, nn.Module]) -> nn.Module:
    """The module for an activation's place. Each site learns its layer's name there."""
    # Format 3 had one layer for all calls from one line at one width.
    former = list(dict.fromkeys(place[2:] for place in layers))
    was_shared = len({place[2:] for place in found.uses}) > 1
    held = []
    for index, (place, layer) in enumerate(layers.items()):
        use, module, inner = found.uses[place], layer, ""
        if (layout := (use.batch_axis, place.channel_axis, use.ndim)) != (0, 1, 4):
            module, inner = AsMap(module, *layout), ".layer"
        if found.loses_its_input:
            module, inner = OnCopy(module), f"{inner}.layer"
        held.append(module)
        site = vars(layer)[ATTRIBUTE]
        site.path = found.path + (f".calls.{index}" if len(found.uses) > 1 else "") + inner
        former_call = f".calls.{former.index(place[2:])}" if was_shared else ""
        site.former_path = found.path + former_call + inner
    module = PerCall(held, _turns(found, layers), found.module) if len(found.uses) > 1 else held[0]
    return module.train(found.module.training)


def _turns(found: Found, layers: dict[Place, nn.Module]) -> dict[bool, list[Turn]]:
    """The calls of a shared activation in each mode, with the numbers of their layers."""
    numbers = {place: index for index, place in enumerate(layers)}
    # In training a side branch may run just before a call, which then has another place.
    in_training = dict.fromkeys(place for _, place in found.calls[True])
    absent = [place for place in layers if place not in in_training]
    for place in (place for place in in_training if place not in found.uses):
        if same := next((each for each in absent if each[1:] == place[1:]), None):
            absent.remove(same)
            numbers[place] = numbers[same]
    return {
        is_training: [Turn(cue, numbers.get(place), *place[1:3]) for cue, place in calls]
        for is_training, calls in found.calls.items()
    }
