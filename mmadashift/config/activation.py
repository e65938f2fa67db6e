"""Puts a scheme into any config's model."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config, ConfigDict

from ..activations.act_cfg import ActConfig, named_scheme
from ..backbones.stock_configs import counterpart, has_our_backbone
from ..config_parts import type_name
from ..errors import InputError
from .notes import note
from .options import Options

_ACT_CFG = "model.backbone.act_cfg"
_SWAP_OPTIONS = ("stock_type", "swap_cfg", "neck_and_head", "swap_frozen")
_MATCH_OPTIONS = ("strength", "match")


def apply_activation(cfg: Config, options: Options, row: Mapping[str, Any]) -> bool:
    """Apply --activation, or else the row's. Returns whether there was one."""
    activation = options.activation or row.get("activation")
    if not activation:
        if options.neck_and_head:
            raise InputError("--neck-and-head needs --activation, to say what to put there.")
        return False
    choose_activation(cfg, activation, options.neck_and_head)
    overridden = [*row.get("options", {}), *options.cfg_options]
    if has_our_backbone(cfg.model) and any(key.startswith(_ACT_CFG) for key in overridden):
        raise InputError(f"The activation {activation} would replace {_ACT_CFG}. Give one.")
    return True


def choose_activation(cfg: Config, activation: ActConfig, neck_and_head: bool = False) -> None:
    """Our own backbone takes the stock one's place if we have one. Otherwise the model swaps."""
    scheme, model = named_scheme(activation), cfg.model
    is_stock = scheme is not None and scheme.layer == {}
    if is_swapped(model):
        neck_and_head = neck_and_head or model.get("neck_and_head", False)
        model.type = model.stock_type
        for option in _SWAP_OPTIONS:
            model.pop(option, None)
    if not has_our_backbone(model) and (ours := counterpart(model)):
        note(cfg, f"The backbone {model.backbone.type} becomes {ours['type']}, with the same keys.")
        model.backbone = ours
        model.pop("pretrained", None)
    if is_our_backbone := has_our_backbone(model):
        model.backbone.act_cfg = activation
    elif is_stock:
        for option in _MATCH_OPTIONS:
            model.backbone.pop(option, None)
    if not is_stock and (neck_and_head or not is_our_backbone):
        _swap(model, activation, neck_and_head)
    note(cfg, f"The {'model' if neck_and_head else 'backbone'}'s activation is {activation}.")


def is_swapped(model: ConfigDict) -> bool:
    return type_name(model) == "SwappedModel"


def _swap(model: ConfigDict, activation: ActConfig, neck_and_head: bool) -> None:
    model.update(type="SwappedModel", stock_type=model.type, swap_cfg=activation)
    if neck_and_head:
        model.neck_and_head = True
