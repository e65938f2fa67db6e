"""Decides which weights a run starts from, and fits the config to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..activations.record import Weights, read_records
from ..activations.sites.rule import examine
from ..backbones.building import build_model
from ..backbones.stock_configs import has_our_backbone
from ..checkpoints.loading import (
    backbone_weights,
    naming,
    prefix_for_stock_backbone,
    pretrained_step,
)
from ..checkpoints.reading import read_checkpoint, require_source
from ..checkpoints.work_dir import resume_point
from ..checkpoints.zoo import library_of
from ..errors import InputError
from ..tasks.base import Task
from .frozen_stages import adapt_to_start, adapt_to_trained
from .inheritance import user_sets
from .notes import note
from .options import Options, Purpose


@dataclass
class Start:
    # None for a run from scratch.
    source: str | None = None
    # The weights are this very model's, and not a start for it.
    is_trained: bool = False

    @cached_property
    def checkpoint(self) -> dict[str, Any]:
        """The checkpoint. It is read on first use, since most runs leave that to the runner."""
        return read_checkpoint(self.source)

    @property
    def chosen(self) -> dict[str, Any]:
        """What a trained model's run took from its data and its flags."""
        return (
            self.checkpoint["meta"].get("mmadashift", {}).get("chosen", {})
            if self.is_trained
            else {}
        )

    @property
    def weights(self) -> Weights:
        return self.checkpoint["state_dict"] if self.source else {}


def choose_start(cfg: Config, options: Options, task: Task, opened: Start | None) -> Start:
    """The first of these that is given: a trained checkpoint, the one to resume from, `load_from`,
    --pretrained and the backbone's `init_cfg`. It is written into the config.
    """
    if options.purpose in (Purpose.BUILD, Purpose.CHECK_DATA):
        return Start()
    if not options.purpose.trains:
        cfg.resume, cfg.load_from = False, require_source(options.checkpoint)
        return opened or Start(cfg.load_from, is_trained=True)
    _choose_resume(cfg, options)
    if options.pretrained is not None:
        if cfg.load_from and not cfg.resume:
            raise InputError(
                f"load_from={cfg.load_from} would replace the --pretrained weights. "
                "Drop --pretrained, or add --cfg-options load_from=None."
            )
        if library_of(options.pretrained) != task.scope:
            set_pretrained(cfg, options.pretrained)
        elif not cfg.resume:
            cfg.load_from = options.pretrained
    if cfg.load_from:
        return Start(require_source(cfg.load_from), is_trained=cfg.resume)
    if step := pretrained_step(cfg.model.get("backbone", {})):
        advice = "Train the model that writes it first, or give other weights with --pretrained."
        return Start(require_source(step.get("checkpoint"), "" if options.pretrained else advice))
    return Start()


def fit_backbone(cfg: Config, options: Options, start: Start, has_new_activation: bool) -> None:
    if start.is_trained:
        if has_new_activation:
            adapt_to_trained(cfg, start.weights)
    elif options.purpose.trains:
        if has_new_activation:
            adapt_to_start(cfg, start.weights)
        if options.pretrained and not cfg.load_from and not has_our_backbone(cfg.model):
            _fit_stock_backbone(cfg, start)


def keep_trained_answers(
    cfg: Config, options: Options, written: Config, row: Mapping[str, Any], start: Start
) -> None:
    """Drop a recipe's soft match where the head is trained too, which it would spoil."""
    backbone = cfg.model.get("backbone") or {}
    if start.is_trained or not (cfg.get("load_from") and backbone.get("strength")):
        return
    if user_sets(written, options, "strength") or "model.backbone.strength" in row.get(
        "options", {}
    ):
        return
    heads = tuple(f"{name}." for name in cfg.model if name.endswith("head"))
    if any(key.startswith(heads) for key in start.weights):
        backbone["strength"] = None
        note(
            cfg,
            "The whole model is trained, so it is matched at the strength that keeps its answers.",
        )


def set_pretrained(cfg: Config, source: str) -> None:
    # A stock backbone refuses an init_cfg beside this older option.
    for owner in (cfg.model, cfg.model.backbone):
        owner.pop("pretrained", None)
    cfg.model.backbone.init_cfg = dict(type="Pretrained", checkpoint=source)


def _choose_resume(cfg: Config, options: Options) -> None:
    # With resume=True in the config, its load_from is the checkpoint to continue from.
    named, weights = (
        (cfg.get("load_from"), None) if cfg.get("resume") else (None, cfg.get("load_from"))
    )
    source = None
    if options.purpose is Purpose.TRAIN:
        if options.resume:
            named = None if options.resume == "auto" else options.resume
        source = resume_point(Path(cfg.work_dir), bool(options.resume or cfg.get("resume")), named)
    cfg.resume, cfg.load_from = bool(source), source or weights


def _fit_stock_backbone(cfg: Config, start: Start) -> None:
    """Find the weights' prefix and check their layers, where mmengine would only warn."""
    weights = start.weights
    with naming(start.source):
        cfg.model.backbone.init_cfg.prefix = prefix_for_stock_backbone(weights)
        if read_records(selected := backbone_weights(weights)):
            examine(build_model(cfg).backbone, selected)
