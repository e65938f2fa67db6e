"""Reads an `act_cfg`, and builds its layers. Only a type given as text needs mmengine."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ..errors import InputError, refuse_unknown, suggest
from .adashift import AdaShift
from .schemes import SCHEMES, LayerConfig, Scheme

ActConfig = str | Mapping[str, Any]


def named_scheme(act_cfg: ActConfig) -> Scheme | None:
    """The scheme that `act_cfg` names, if it is a name or dict(scheme=name, **options)."""
    name = act_cfg.get("scheme") if isinstance(act_cfg, Mapping) else act_cfg
    if not isinstance(name, str):
        return None
    if name not in SCHEMES:
        raise InputError(
            f"Unknown activation scheme {name!r}.{suggest(name, SCHEMES)} "
            f"Choose from {', '.join(SCHEMES)}, or name a registered layer as dict(type=...)."
        )
    return SCHEMES[name]


def layers_by_site(
    act_cfg: ActConfig, sites: Sequence[str], *, is_resnet: bool, is_bottleneck: bool
) -> dict[str, LayerConfig]:
    """The config of each site that `act_cfg` fills. The others keep the stock activation."""
    if not isinstance(act_cfg, str | Mapping) or not act_cfg:
        raise InputError(f"act_cfg must be a scheme name or a dict, got {act_cfg!r}")
    given: dict[str, Any] = dict(scheme=act_cfg) if isinstance(act_cfg, str) else dict(act_cfg)
    if sum(("type" in given, "scheme" in given, not given.keys().isdisjoint(sites))) > 1:
        raise InputError(
            f"act_cfg takes a type, a scheme or sites, but it has {', '.join(given)}. "
            "To replace an inherited act_cfg, add _delete_=True to it."
        )
    if "type" in given:
        return dict.fromkeys(sites, given)
    if scheme := named_scheme(act_cfg):
        name = given.pop("scheme")
        if scheme.layer == {}:
            return _with_options({}, given)
        if scheme.layer is None and not is_resnet:
            raise InputError(f"The scheme {name} exists for our ResNets alone. Try adashift-ma.")
        filled = ["act2"] if is_bottleneck and scheme.bottleneck_act2_only else sites
        special = scheme.resnet if is_resnet else {}
        return _with_options({s: special.get(s) or scheme.layer or {} for s in filled}, given)
    for site, layer in given.items():
        if site not in sites:
            raise InputError(f"act_cfg has no site {site!r}. The sites are {', '.join(sites)}.")
        if not isinstance(layer, Mapping) or "type" not in layer:
            raise InputError(f"act_cfg.{site} must be a dict with a type, got {layer!r}")
    return given


def build_activation(layer: LayerConfig, **offered: Any) -> nn.Module:
    """Build one site's own instance. Of `offered`, it gets what it takes and `layer` leaves out."""
    kind, options = resolve_layer(layer, **offered)
    return kind(**options)


def resolve_layer(layer: LayerConfig, **offered: Any) -> tuple[Any, dict[str, Any]]:
    """The class and the arguments with which `build_activation` builds the layer."""
    if "channels" in layer:
        raise InputError("Leave channels out of act_cfg: the backbone sets it for each site.")
    accepted = _option_names(layer)
    defaults = {name: value for name, value in offered.items() if name in accepted}
    return _type_of(layer), {**defaults, **_options_of(layer)}


def describe_layer(kind: Any, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """A layer's config for JSON, with names for classes. None if an option has another value."""
    given = {name: v for name, v in options.items() if name not in ("channels", "inplace")}
    config = {name: getattr(v, "__name__", v) for name, v in dict(given, type=kind).items()}
    is_plain = all(isinstance(value, str | int | float | None) for value in config.values())
    return config if is_plain else None


def _with_options(layers: dict[str, LayerConfig], options: LayerConfig) -> dict[str, LayerConfig]:
    """Give each option to those of a scheme's layers that take it."""
    accepted = {site: _option_names(layer) for site, layer in layers.items()}
    refuse_unknown(options, [name for names in accepted.values() for name in names], "The scheme")
    return {
        site: {**layer, **{name: options[name] for name in options if name in accepted[site]}}
        for site, layer in layers.items()
    }


def _type_of(layer: LayerConfig) -> Any:
    if not isinstance(layer["type"], str):
        return layer["type"]
    from mmengine.registry import MODELS

    with MODELS.switch_scope_and_registry(layer.get("_scope_")) as registry:
        kind = registry.get(layer["type"])
    if kind is None:
        nearest = suggest(layer["type"], MODELS.module_dict)
        raise InputError(f"No activation named {layer['type']!r} is registered.{nearest}")
    return kind


def _options_of(layer: LayerConfig) -> dict[str, Any]:
    return {name: value for name, value in layer.items() if name not in ("type", "_scope_")}


def _option_names(layer: LayerConfig) -> list[str]:
    kind = _type_of(layer)
    parameters = inspect.signature(kind).parameters
    names = [name for name, each in parameters.items() if each.kind < each.VAR_KEYWORD]
    if isinstance(kind, type) and issubclass(kind, AdaShift):
        names += kind.option_names(layer.get("shift"))
    elif len(names) < len(parameters):
        return names
    refuse_unknown(_options_of(layer), names, kind.__name__)
    return names
