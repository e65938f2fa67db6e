"""Puts a scheme into any config's model, as far as the weights that it starts from allow."""

import copy
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS

from ..activations.act_cfg import ActConfig, named_scheme
from ..activations.record import read_record, recorded_owners
from ..backbones.stock_configs import counterpart, has_our_backbone
from ..checkpoints.loading import backbone_weights, pretrained_step
from ..checkpoints.reading import Weights, read_checkpoint, without_prefix
from ..datasets.classes import adopt_trained_classes
from ..datasets.stand_ins import type_name
from .run_config import note

_SWAP_OPTIONS = ("stock_type", "swap_cfg", "neck_and_head", "swap_frozen")
_MATCH_OPTIONS = ("strength", "match")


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
    if is_ours := has_our_backbone(model):
        model.backbone.act_cfg = activation
    elif is_stock:
        for option in _MATCH_OPTIONS:
            model.backbone.pop(option, None)
    if not is_stock and (neck_and_head or not is_ours):
        _swap(model, activation, neck_and_head)
    note(cfg, f"The {'model' if neck_and_head else 'backbone'}'s activation is {activation}.")


def is_swapped(model: ConfigDict) -> bool:
    return type_name(model) == "SwappedModel"


def adapt_to_start(cfg: Config, weights: Weights) -> None:
    """A frozen stage keeps the activation that the weights have there."""
    if has_our_backbone(cfg.model):
        backbone, held = cfg.model.backbone, _stock_stages_of(cfg.model.backbone, weights)
        wanted = max(backbone.get("stock_stages", -1), backbone.get("frozen_stages", -1))
        _set_stock_stages(cfg, min(wanted, held), "these stages keep the stock activation")
    _follow_swapped_layers(cfg, weights)


def adopt_checkpoint(
    cfg: Config, source: str, *, follow_activation: bool
) -> Callable[[], dict[str, Any]]:
    """Repeat what was chosen when a trained model's run began. Returns a reader of its file."""
    read = cache(partial(read_checkpoint, source))
    adopt_trained_classes(cfg, read)
    if follow_activation:
        _adapt_to_trained(cfg, read()["state_dict"])
    return read


def _adapt_to_trained(cfg: Config, weights: Weights) -> None:
    model = cfg.model
    is_ours = has_our_backbone(model)
    if is_ours and (held := _stock_stages_of(model.backbone, weights)) < math.inf:
        _set_stock_stages(cfg, held, "as in the checkpoint")
    _follow_swapped_layers(cfg, weights)


def _swap(model: ConfigDict, activation: ActConfig, neck_and_head: bool) -> None:
    model.update(type="SwappedModel", stock_type=model.type, swap_cfg=activation)
    if neck_and_head:
        model.neck_and_head = True


def _follow_swapped_layers(cfg: Config, weights: Weights) -> None:
    """Weights that were trained with nothing frozen have our layers in the frozen stages too."""
    if not is_swapped(cfg.model):
        return
    is_whole = bool(without_prefix(weights, "backbone."))
    recorded = ["backbone." * (not is_whole) + name for name in recorded_owners(weights)]
    if not recorded:
        return
    built = dict(MODELS.build(copy.deepcopy(cfg.model)).named_modules(remove_duplicate=False))
    lacking = [
        name
        for name in recorded
        if name.startswith("backbone.") and not getattr(built.get(name), "records_itself", False)
    ]
    if lacking:
        cfg.model.swap_frozen = [*cfg.model.get("swap_frozen", []), *lacking]
        note(cfg, f"The weights have {len(lacking)} more of our activations, in frozen stages.")


def _stock_stages_of(backbone: ConfigDict, weights: Weights) -> float:
    """The last stage up to which the weights are stock: infinity, if they all are."""
    weights = backbone_weights(weights, pretrained_step(backbone).get("prefix"))
    record = read_record(weights)
    recorded = record.sites if record else {}
    # Format 1 has no record, and no other layer than AdaShift-B.
    if not recorded and not any(".shift." in key for key in weights):
        return math.inf
    stages = [
        site.stage
        for site in MODELS.build(backbone).activation_sites()
        if site.name in recorded or without_prefix(weights, f"{site.name}.")
    ]
    return min(stages, default=math.inf) - 1


def _set_stock_stages(cfg: Config, last: float, reason: str) -> None:
    before = cfg.model.backbone.get("stock_stages", -1)
    if before != last:
        cfg.model.backbone.stock_stages = last
        note(cfg, f"model.backbone.stock_stages changes from {before} to {last}: {reason}.")
