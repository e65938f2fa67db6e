"""Keeps in a model's frozen stages the activations that its weights have there."""

import copy
import math

from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS

from ..activations.record import Weights, with_prefix, without_prefix
from ..activations.sites.renaming import recorded_names, records_with_sources
from ..activations.sites.site import sites_in
from ..backbones.stock_configs import has_our_backbone
from ..checkpoints.loading import backbone_weights, pretrained_step
from .activation import is_swapped
from .notes import note


def adapt_to_start(cfg: Config, weights: Weights) -> None:
    """Give each frozen stage the activation that the starting weights have there."""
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
    """Swap in the frozen stages too, where the weights have our layers there."""
    if not is_swapped(cfg.model):
        return
    is_whole = bool(without_prefix(weights, "backbone."))
    if not (
        records := records_with_sources(weights if is_whole else with_prefix(weights, "backbone."))
    ):
        return
    placed = recorded_names(sites_in(MODELS.build(copy.deepcopy(cfg.model))), records).values()
    lacking = [name for name in records if name.startswith("backbone.") and name not in placed]
    if lacking:
        sources = [records[name].source or name for name in lacking]
        cfg.model.swap_frozen = [*cfg.model.get("swap_frozen", []), *sources]
        note(cfg, f"The weights have {len(lacking)} more of our activations, in frozen stages.")


def _stock_stages_of(backbone: ConfigDict, weights: Weights) -> float:
    """The last stage up to which the weights are stock: infinity, if they all are."""
    weights = backbone_weights(weights, pretrained_step(backbone).get("prefix"))
    if not (records := records_with_sources(weights)):
        return math.inf
    sites = sites_in(MODELS.build(backbone))
    recorded = recorded_names(sites, records)
    ours = [s for s in sites if s.name in recorded or without_prefix(weights, f"{s.name}.")]
    return min((each.site.stage or 0 for each in ours), default=math.inf) - 1


def _set_stock_stages(cfg: Config, last: float, reason: str) -> None:
    before = cfg.model.backbone.get("stock_stages", -1)
    if before != last:
        cfg.model.backbone.stock_stages = last
        note(cfg, f"model.backbone.stock_stages changes from {before} to {last}: {reason}.")
