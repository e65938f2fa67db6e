"""Keeps in a model's frozen stages the activations that its weights have there."""

import copy
import math

from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS

from ..activations.record import read_record, recorded_owners
from ..backbones.stock_configs import has_our_backbone
from ..checkpoints.loading import backbone_weights, pretrained_step
from ..checkpoints.reading import Weights, without_prefix
from .activation import is_swapped
from .notes import note


def adapt_to_start(cfg: Config, weights: Weights) -> None:
    """A frozen stage keeps the activation that the weights have there."""
    if has_our_backbone(cfg.model):
        backbone, held = cfg.model.backbone, _stock_stages_of(cfg.model.backbone, weights)
        wanted = max(backbone.get("stock_stages", -1), backbone.get("frozen_stages", -1))
        _set_stock_stages(cfg, min(wanted, held), "these stages keep the stock activation")
    _follow_swapped_layers(cfg, weights)


def adapt_to_trained(cfg: Config, weights: Weights) -> None:
    """Repeat what `adapt_to_start` chose when the weights' run began."""
    model = cfg.model
    if has_our_backbone(model) and (held := _stock_stages_of(model.backbone, weights)) < math.inf:
        _set_stock_stages(cfg, held, "as in the checkpoint")
    _follow_swapped_layers(cfg, weights)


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
    if (record := read_record(weights)) is None:
        return math.inf
    stages = [
        site.stage
        for site in MODELS.build(backbone).activation_sites()
        if site.name in record.sites or without_prefix(weights, f"{site.name}.")
    ]
    return min(stages, default=math.inf) - 1


def _set_stock_stages(cfg: Config, last: float, reason: str) -> None:
    before = cfg.model.backbone.get("stock_stages", -1)
    if before != last:
        cfg.model.backbone.stock_stages = last
        note(cfg, f"model.backbone.stock_stages changes from {before} to {last}: {reason}.")
