"""`mmadashift train`."""

import argparse
from pathlib import Path

from mmengine.config import Config

from ..checkpoints.reading import require_source
from ..datasets.locations import require_data
from ..errors import InputError
from .runs import add_run_arguments, build_runner, load_run_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--pretrained",
        metavar="SOURCE",
        help="starting weights of the backbone: a path, a URL or hf://OWNER/NAME",
    )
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


def run(args: argparse.Namespace) -> None:
    cfg = load_run_config(args)
    if args.no_validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    if args.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    if args.amp:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
        cfg.optim_wrapper.setdefault("loss_scale", "dynamic")
    require_data(cfg, ["train", "val"])
    _choose_start(cfg, args.pretrained, args.resume)
    build_runner(cfg).train()


def _choose_start(cfg: Config, pretrained: str | None, resume: str | None) -> None:
    if pretrained is not None:
        if cfg.get("load_from") and not cfg.get("resume"):
            raise InputError(
                f"load_from={cfg.load_from} would replace the --pretrained weights. "
                "Drop --pretrained, or add --cfg-options load_from=None."
            )
        cfg.model.backbone.init_cfg = dict(type="Pretrained", checkpoint=pretrained)

    latest = _latest_checkpoint(Path(cfg.work_dir))
    if resume is None and cfg.get("resume"):
        resume = cfg.get("load_from") or "auto"
    resume_from = latest if resume == "auto" else resume
    if latest and not resume_from:
        raise InputError(
            f"{cfg.work_dir} holds the checkpoints of an earlier run. "
            "Continue it with --resume, or choose another --work-dir."
        )
    cfg.resume = bool(resume_from)
    cfg.load_from = resume_from or cfg.get("load_from")

    init_cfg = cfg.model.get("backbone", {}).get("init_cfg")
    if cfg.load_from:
        require_source(cfg.load_from)
    elif isinstance(init_cfg, dict) and init_cfg.get("type") == "Pretrained":
        advice = "Train the model that writes it first, or give other weights with --pretrained."
        require_source(init_cfg.get("checkpoint"), "" if pretrained else advice)


def _latest_checkpoint(work_dir: Path) -> str | None:
    record = work_dir / "last_checkpoint"
    if not record.is_file():
        return None
    recorded = record.read_text().strip()
    # The record is an absolute path, which a moved or copied folder has outdated.
    beside = work_dir / Path(recorded).name
    return str(beside) if beside.is_file() else recorded
