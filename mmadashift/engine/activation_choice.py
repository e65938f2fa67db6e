"""Puts a scheme into any config's backbone, as far as the weights that it starts from allow."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS

from ..backbones.act_cfg import ActConfig, named_scheme
from ..backbones.stock_configs import has_our_backbone, use_our_backbone
from ..checkpoints.activation_record import read_record
from ..checkpoints.loading import backbone_weights, pretrained_step
from ..checkpoints.reading import Weights, read_checkpoint, without_prefix
from ..datasets.classes import adopt_trained_classes
from .run_config import note


def choose_activation(cfg: Config, activation: ActConfig) -> None:
    named_scheme(activation)
    if not has_our_backbone(cfg.model):
        before = cfg.model.backbone.type
        use_our_backbone(cfg.model)
        note(cfg, f"The backbone {before} becomes {cfg.model.backbone.type}, with the same keys.")
    cfg.model.backbone.act_cfg = activation
    note(cfg, f"The backbone's activation is {activation}.")


def adapt_to_start(cfg: Config, weights: Weights) -> None:
    """From stock weights, frozen stages stay stock, and BatchNorm learns in the others."""
    backbone, held = cfg.model.backbone, _stock_stages_of(cfg.model.backbone, weights)
    wanted = max(backbone.get("stock_stages", -1), backbone.get("frozen_stages", -1))
    _set(cfg, "stock_stages", min(wanted, held), -1, "these stages keep the stock activation")
    if wanted < held:
        _let_norms_learn(cfg)


def adopt_checkpoint(
    cfg: Config, source: str, *, follow_activation: bool
) -> Callable[[], dict[str, Any]]:
    """Repeat what was chosen when a trained model's run began. Returns a reader of its file."""
    read = cache(partial(read_checkpoint, source))
    adopt_trained_classes(cfg, read)
    if follow_activation:
        _adapt_to_trained(cfg, read())
    return read


def _adapt_to_trained(cfg: Config, checkpoint: dict[str, Any]) -> None:
    held = _stock_stages_of(cfg.model.backbone, checkpoint["state_dict"])
    if held < math.inf:
        _set(cfg, "stock_stages", held, -1, "as in the checkpoint")
    if checkpoint["meta"].get("mmadashift", {}).get("norms_learn"):
        _let_norms_learn(cfg)


def _let_norms_learn(cfg: Config) -> None:
    reason, norm = "BatchNorm must adapt", cfg.model.backbone.get("norm_cfg") or dict(type="BN")
    learning = dict(norm)
    if not norm.get("requires_grad", True):
        learning["requires_grad"] = True
    if norm["type"] == "BN" and cfg.model.backbone.get("norm_eval"):
        # A recipe that froze its statistics has too few images on each device to take them.
        learning["type"] = "SyncBN"
    _set(cfg, "norm_cfg", learning, norm, reason)
    _set(cfg, "norm_eval", False, False, reason)


def _stock_stages_of(backbone: ConfigDict, weights: Weights) -> float:
    """The last stage up to which the weights are stock: infinity, if they all are."""
    weights = backbone_weights(weights, pretrained_step(backbone).get("prefix"))
    record = read_record(weights) or {}
    # Format 1 has no record, and no other layer than AdaShift-B.
    if not record and not any(".shift." in key for key in weights):
        return math.inf
    stages = [
        site.stage
        for site in MODELS.build(backbone).activation_sites()
        if site.name in record or without_prefix(weights, f"{site.name}.")
    ]
    return min(stages, default=math.inf) - 1


def _set(cfg: Config, option: str, value: Any, default: Any, reason: str) -> None:
    before = cfg.model.backbone.get(option, default)
    if before != value:
        cfg.model.backbone[option] = value
        note(cfg, f"model.backbone.{option} changes from {before} to {value}: {reason}.")
