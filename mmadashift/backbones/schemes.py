"""Which activation goes where."""

import inspect
from collections.abc import Mapping
from typing import Any

from mmengine.registry import MODELS
from torch import nn

from ..errors import InputError

LayerConfig = Mapping[str, Any]
ActConfig = str | Mapping[str, Any]

SITES = ("stem", "act1", "act2", "act3")
STOCK: LayerConfig = dict(type="ReLU")

SCHEMES: dict[str, dict[str, LayerConfig]] = {
    "relu": dict.fromkeys(SITES, STOCK),
    "adashift-b": {site: dict(type="AdaShiftB") for site in SITES},
}


def resolve_scheme(act_cfg: ActConfig) -> dict[str, LayerConfig]:
    """Turn a scheme name, one layer's config or a config per site into a config for every site."""
    if isinstance(act_cfg, str):
        if act_cfg not in SCHEMES:
            raise InputError(
                f"Unknown activation scheme {act_cfg!r}. Choose from {', '.join(SCHEMES)}, "
                "or name a registered layer as dict(type=...)."
            )
        return SCHEMES[act_cfg]
    if not isinstance(act_cfg, Mapping) or not act_cfg:
        raise InputError(f"act_cfg must be a scheme name or a dict, got {act_cfg!r}")
    if "type" in act_cfg:
        if act_cfg.keys() & SITES:
            raise InputError(
                "act_cfg has both a type and sites. To replace an inherited act_cfg with a dict "
                "per site, add _delete_=True to it."
            )
        return dict.fromkeys(SITES, act_cfg)
    for site, layer in act_cfg.items():
        if site not in SITES:
            raise InputError(f"act_cfg has no site {site!r}. The sites are {', '.join(SITES)}.")
        if not isinstance(layer, Mapping) or "type" not in layer:
            raise InputError(f"act_cfg.{site} must be a dict with a type, got {layer!r}")
    return {site: act_cfg.get(site, STOCK) for site in SITES}


def build_activation(layer: LayerConfig, channels: int) -> nn.Module:
    """Build one site's own instance, passing the width to layers that take `channels`."""
    with MODELS.switch_scope_and_registry(layer.get("_scope_")) as registry:
        kind = registry.get(layer["type"]) if isinstance(layer["type"], str) else layer["type"]
    if kind is None:
        raise InputError(f"No activation named {layer['type']!r} is registered.")
    if "channels" in layer:
        raise InputError("Leave channels out of act_cfg: the backbone sets it for each site.")
    accepted = inspect.signature(kind).parameters
    offered = dict(channels=channels, inplace=True)
    defaults = {name: value for name, value in offered.items() if name in accepted}
    return MODELS.build({**defaults, **layer})
