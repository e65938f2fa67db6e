"""Builds the layer for each site, and puts it into the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from ...errors import InputError
from ...ops.fused.deferred import can_defer, defer
from ...ops.torch_private import is_compiling
from ..act_cfg import describe_layer, resolve_layer
from ..adashift import AdaShift
from ..base import Activation, Foreign
from ..schemes import LayerConfig
from . import probes
from .site import ATTRIBUTE, MatchOptions, Site, part_at, sites_in
from .state_hooks import watch_layer, watch_loading


def build_layer(model: nn.Module, site: Site, config: LayerConfig, **offered: Any) -> nn.Module:
    """Build a site's layer beside the weight before it. It gets what it takes of `offered`."""
    kind, options = resolve_layer(config, channels=site.channels, **offered)
    layer = kind(**options)
    if site.stage is None and not isinstance(layer, Activation):
        layer = Foreign(site.channels, layer)
    _check_fit(layer, site)
    if isinstance(layer, AdaShift) and site.stock:
        site.stock.make_room_in(layer)
    weight = model.get_parameter(site.source) if site.source else next(model.parameters(), None)
    if weight is not None and weight.is_floating_point():
        layer.to(weight.device, weight.dtype)
    site.config, vars(layer)[ATTRIBUTE] = describe_layer(kind, options), site
    return layer


def install(
    model: nn.Module,
    places: Mapping[str, nn.Module],
    options: MatchOptions,
    probe: probes.Probe | None,
) -> int:
    """Put each built layer, or a module that holds some, at its place. Returns how many are fused.

    Args:
        probe: Arguments on which the model runs, for matching.
    """
    if probe is not None:
        vars(model)[probes.ATTRIBUTE] = probe
    inputs, fused = probe and probe.describe(), 0
    watch_loading(model)
    for place, module in places.items():
        owner_name, _, name = place.rpartition(".")
        owner = model.get_submodule(owner_name)
        owner.add_module(name, module)
        for _, layer, site in sites_in(module):
            site.options, site.inputs = options, inputs
            home_name = _common_part(site.path, site.source or site.path, *site.norms)
            home = model
            for part in filter(None, home_name.split(".")):
                watch_loading(home := home.get_submodule(part))
            watch_layer(layer, site, home, home_name)
            has_kernel = getattr(layer, "has_kernel", False)
            if module is layer and _hands_over_its_norm(owner):
                fused += has_kernel and bool(site.norms)
            elif has_kernel and not site.has_conv:
                fused += _defer_norms(home, [n.removeprefix(f"{home_name}.") for n in site.norms])
    return fused


@dataclass
class _KeepDeferring:
    """A hook that defers some norms again, since a conversion to SyncBatchNorm replaces them."""

    names: list[str]

    def __call__(self, home: nn.Module, inputs: Any) -> None:
        for name in () if is_compiling() else self.names:
            if (norm := part_at(home, name)) is not None:
                defer(norm)


def _defer_norms(home: nn.Module, names: list[str]) -> bool:
    """Have a stock block's norms wait for the activation. Returns whether any does."""
    if names := [name for name in names if can_defer(home.get_submodule(name))]:
        hooks = (each for each in home._forward_pre_hooks.values() if type(each) is _KeepDeferring)
        if (hook := next(hooks, None)) is None:
            home.register_forward_pre_hook(hook := _KeepDeferring([]))
        hook.names += names
        hook(home, ())
    return bool(names)


def _hands_over_its_norm(owner: nn.Module) -> bool:
    """Have one of mmcv's ConvModules call its activation with a Branch. False for any other."""
    if not any(kind.__module__.startswith("mmcv.") for kind in type(owner).__mro__):
        return False
    from .conv_modules import hand_over_norm

    return hand_over_norm(owner)


def _common_part(path: str, *others: str) -> str:
    """The name of the smallest module that holds all of these."""
    part = path.rpartition(".")[0]
    while part and not all(name.startswith(f"{part}.") for name in others):
        part = part.rpartition(".")[0]
    return part


def _check_fit(layer: nn.Module, site: Site) -> None:
    name = type(layer).__name__
    lacks_shortcut = getattr(layer, "needs_shortcut", False) and not site.has_shortcut
    lacks_conv = getattr(layer, "needs_conv", False) and not site.has_conv
    if site.stage is None and (lacks_shortcut or lacks_conv):
        raise InputError(
            f"{name} needs more than the map that an activation is given. "
            "It fits our backbones alone."
        )
    if lacks_shortcut:
        raise InputError(
            f"{name} merges the two branches of a ResNet block, so it fits the site act3 alone, "
            f"not {site.role}. Give act_cfg as a scheme such as adashift-ma-n1, or per site."
        )
    if lacks_conv:
        raise InputError(f"{name} needs a convolution before it, and this backbone has none there.")
