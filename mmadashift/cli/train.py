"""`mmadashift train`."""

import argparse
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import RUNNERS

from ..activations.record import recorded_owners
from ..backbones.stock_configs import has_our_backbone
from ..checkpoints.loading import (
    backbone_weights,
    naming,
    prefix_for_stock_backbone,
    pretrained_step,
    refuse_foreign_layers,
)
from ..checkpoints.reading import read_checkpoint, require_source
from ..checkpoints.work_dir import latest_checkpoint, protect_earlier_run
from ..datasets.classes import adopt_annotated_classes
from ..datasets.locations import require_data
from ..engine.activation_choice import adapt_to_start, adopt_checkpoint
from ..engine.run_config import drop_amp_without_gpu, set_pretrained
from ..engine.trained_model import build_model
from ..errors import InputError
from .runs import add_run_arguments, load_run_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_start_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from this checkpoint, or from the latest in the work folder",
    )
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate to the batch size (already on in the shipped configs)",
    )
    parser.add_argument("--no-validate", action="store_true", help="skip validation")


def add_start_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pretrained",
        metavar="SOURCE",
        help="starting weights of the backbone: a path, a URL or hf://OWNER/NAME",
    )


def run(args: argparse.Namespace) -> None:
    cfg = load_run_config(args)
    if args.no_validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    if args.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    _choose_resume(cfg, args.resume)
    drop_amp_without_gpu(cfg)
    prepare_start(cfg, args)
    RUNNERS.build(cfg).train()


def prepare_start(cfg: Config, args: argparse.Namespace) -> None:
    """Apply --amp and --pretrained, and check that the data and the weights are there."""
    if args.amp:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
        cfg.optim_wrapper.setdefault("loss_scale", "dynamic")
    require_data(cfg, ["train", "val"])
    if args.pretrained is not None:
        if cfg.load_from and not cfg.resume:
            raise InputError(
                f"load_from={cfg.load_from} would replace the --pretrained weights. "
                "Drop --pretrained, or add --cfg-options load_from=None."
            )
        set_pretrained(cfg, args.pretrained)

    if source := cfg.load_from:
        require_source(source)
    elif step := pretrained_step(cfg.model.get("backbone", {})):
        advice = "Train the model that writes it first, or give other weights with --pretrained."
        source = require_source(step.get("checkpoint"), "" if args.pretrained else advice)
    if cfg.resume:
        adopt_checkpoint(cfg, source, follow_activation=bool(args.activation))
        return
    adopt_annotated_classes(cfg)
    is_foreign_start = args.pretrained and not has_our_backbone(cfg.model)
    if not (args.activation or is_foreign_start):
        return
    weights = read_checkpoint(source)["state_dict"] if source else {}
    if args.activation:
        adapt_to_start(cfg, weights)
    if is_foreign_start:
        # mmengine would only warn of keys that do not fit, and train from random weights.
        with naming(source):
            cfg.model.backbone.init_cfg.prefix = prefix_for_stock_backbone(weights)
            if recorded_owners(selected := backbone_weights(weights)):
                refuse_foreign_layers(build_model(cfg).backbone, selected)


def _choose_resume(cfg: Config, resume: str | None) -> None:
    work_dir, load_from = Path(cfg.work_dir), cfg.get("load_from")
    if cfg.get("resume"):
        resume, load_from = resume or load_from or "auto", None
    resume_from = latest_checkpoint(work_dir) if resume == "auto" else resume
    protect_earlier_run(work_dir, resume_from)
    cfg.resume, cfg.load_from = bool(resume_from), resume_from or load_from
