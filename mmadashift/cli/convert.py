"""`mmadashift convert`."""

import argparse
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmpretrain.datasets import ImageNet

from .. import __version__
from ..activations.adashift import MATCHED_KEYS
from ..activations.record import FORMAT_VERSION, RECORD_KEY
from ..checkpoints.authors import classifier_key, describe_backbone
from ..checkpoints.loading import naming
from ..checkpoints.reading import Weights, read_checkpoint
from ..checkpoints.work_dir import replacing
from ..engine.trained_model import build_model
from ..errors import InputError, abridge
from .configs import read_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="IN.pth", help="bare weights, or as timm saves them")
    parser.add_argument("out", type=Path, metavar="OUT.pth", help="its config becomes OUT.py")
    parser.add_argument("--ema", action="store_true", help="take timm's averaged weights")


def run(args: argparse.Namespace) -> None:
    if args.out.suffix != ".pth":
        raise InputError(f"OUT must name a .pth file, got {args.out}")
    config_file = args.out.with_suffix(".py")
    if taken := [str(path) for path in (args.out, config_file) if path.exists()]:
        raise InputError(f"{' and '.join(taken)} would be overwritten. Choose another name.")
    checkpoint = read_checkpoint(args.checkpoint)
    with naming(args.checkpoint):
        weights = _chosen_weights(checkpoint, args.ema)
        cfg = _config_for(weights)
        model = build_model(cfg)
        _load_whole(model, weights)

    count, activation = cfg.model.head.num_classes, cfg.model.backbone.act_cfg
    imagenet = ImageNet.METAINFO["classes"]
    meta = dict(
        dataset_meta=dict(classes=imagenet if count == 1000 else tuple(map(str, range(count)))),
        mmadashift=dict(format=FORMAT_VERSION, version=__version__, act_cfg=str(activation)),
    )
    with replacing(config_file) as config_part, replacing(args.out) as weights_part:
        config_part.write_text(cfg.pretty_text, encoding="utf-8")
        torch.save(dict(meta=meta, state_dict=model.state_dict()), weights_part)
    print(f"ResNet-{cfg.model.backbone.depth} with {activation}, for {count} classes.")
    print(f"Wrote {args.out} and {config_file}")


def _chosen_weights(checkpoint: dict[str, Any], ema: bool) -> Weights:
    averaged = checkpoint.get("state_dict_ema")
    if not ema:
        if averaged:
            print("The file also has averaged weights, which --ema would take.")
        return checkpoint["state_dict"]
    if not averaged:
        raise InputError("It has no averaged weights for --ema.")
    return {key.removeprefix("module."): value for key, value in averaged.items()}


def _config_for(weights: Weights) -> Config:
    backbone = describe_backbone(weights)
    if "fc.weight" not in weights:
        raise InputError("It has no classifier (fc.weight).")
    cfg = read_config("imagenet_adashift_b")
    init_default_scope(cfg.default_scope)
    for option, value in backbone.items():
        cfg.model.backbone[option] = value
    cfg.model.head.num_classes, cfg.model.head.in_channels = weights["fc.weight"].shape
    return cfg


def _load_whole(model: Any, weights: Weights) -> None:
    """Every tensor must find its place, and every place its tensor."""
    own = model.state_dict()
    theirs = {classifier_key(key): key for key in weights}
    if odd := [
        key
        for ours, key in theirs.items()
        if ours not in own or own[ours].squeeze().shape != weights[key].squeeze().shape
    ]:
        raise InputError(f"Its tensors {abridge(odd)} do not fit the authors' released model.")
    optional = (RECORD_KEY, *MATCHED_KEYS, "num_batches_tracked")
    if missing := [key for key in own if key not in theirs and not key.endswith(optional)]:
        raise InputError(f"It has no weights for {abridge(missing)}.")
    for ours, key in theirs.items():
        own[ours].copy_(weights[key].view_as(own[ours]))
