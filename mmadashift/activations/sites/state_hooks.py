"""Writes the sites' records into state dicts, and applies the loading rule under any loader."""

import logging
from functools import partial
from typing import Any

from torch import nn

from ..adashift import MATCHED_KEYS, AdaShift
from ..base import Activation
from ..record import (
    RECORD_KEY,
    SAMPLE_KEY,
    SETTLED,
    Weights,
    relative,
    signature_of,
    take_record,
    write_record,
)
from .matching import can_keep, match_layers
from .renaming import rename_layers
from .rule import examine, learned, sample_of
from .site import ATTRIBUTE, Site

# On a watched module: the layers that the present loading has to match, with their origins.
_ORIGINS = "_activation_origins"

logger = logging.getLogger("mmadashift")


def watch_layer(layer: nn.Module, site: Site, home: nn.Module, home_name: str) -> None:
    """Give a layer its record. `home` is the smallest module with it and the weight before it."""
    if not isinstance(layer, Activation):
        layer._register_load_state_dict_pre_hook(take_record, with_module=True)
        if site.stock and site.stock.name == signature_of(layer):
            return
    layer._register_state_dict_hook(_save_record)
    if site.source:
        path, source = (name.removeprefix(f"{home_name}.") for name in (site.path, site.source))
        home._register_state_dict_hook(partial(_save_sample, path, source))


def watch_loading(module: nn.Module) -> None:
    """Apply the rule whenever the module loads. The outermost module that does so decides."""
    if _ORIGINS not in vars(module):
        vars(module)[_ORIGINS] = {}
        module._register_load_state_dict_pre_hook(_before_load, with_module=True)
        module.register_load_state_dict_post_hook(_after_load)


def _save_record(layer: nn.Module, weights: Weights, prefix: str, metadata: Any) -> None:
    # Not a buffer, which hooks average over ranks.
    if not _keeps_vars(weights):
        site: Site = vars(layer)[ATTRIBUTE]
        source = site.source and relative(site.path, site.source)
        details = dict(source=source, path=site.path, layer=site.config, inputs=site.inputs)
        weights[prefix + RECORD_KEY] = write_record({"": signature_of(layer)}, **details)


def _save_sample(path: str, source: str, home: Any, weights: Weights, prefix: str, _: Any) -> None:
    if f"{prefix}{path}.{RECORD_KEY}" in weights and prefix + source in weights:
        weights[f"{prefix}{path}.{SAMPLE_KEY}"] = sample_of(weights[prefix + source])


def _keeps_vars(weights: Weights) -> bool:
    """Whether the state dict has the parameters themselves. Tracing then wants nothing else."""
    return nn.Parameter in map(type, weights.values())


def _before_load(
    module: nn.Module, weights: Weights, prefix: str, _: Any, __: Any, missing: list[str], *___: Any
) -> None:
    findings = examine(module, weights, prefix)
    # In place: torch and mmengine hand this same dict on to the children.
    rename_layers(weights, {each.sited.name: each.name for each in findings})
    for each in findings:
        name, layer, site = each.sited
        if each.is_new or not isinstance(layer, AdaShift):
            for key in (key for key in MATCHED_KEYS if each.is_new or not hasattr(layer, key)):
                weights.pop(f"{name}.{key}", None)
        else:
            layer.complete(weights, f"{name}.")
        if each.is_new and not (learned(layer.state_dict()) or can_keep(layer, site, each.curve)):
            # Nothing else would show that these weights are not the layer's.
            missing.append(f"{name}.{RECORD_KEY}")
        weights[f"{name}.{RECORD_KEY}"] = SETTLED
    # Before format 4, a backbone had one record for all its sites.
    weights.pop(prefix + RECORD_KEY, None)
    vars(module)[_ORIGINS] = {each.sited.layer: each.curve for each in findings if each.is_new}


def _after_load(module: nn.Module, incompatible_keys: Any) -> None:
    origins, vars(module)[_ORIGINS] = vars(module)[_ORIGINS], {}
    if origins:
        logger.info(match_layers(module, origins))
