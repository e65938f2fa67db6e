"""Turns a checkpoint of the AdaShift authors' code into a classifier of ours, with its config."""

from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmpretrain.datasets import ImageNet

from ..activations.adashift import MATCHED_KEYS
from ..activations.record import FORMAT_VERSION, RECORD_KEY, SAMPLE_KEY, Weights
from ..backbones.building import build_model
from ..checkpoints.authors import classifier_key, describe_backbone
from ..config.options import Options, Purpose
from ..config.preparation import prepare
from ..config.reading import read_config
from ..description.writing import describe
from ..errors import InputError, abridge
from ..files import replacing
from ..version import __version__


def convert(checkpoint: dict[str, Any], ema: bool, weights_file: Path, config_file: Path) -> Config:
    weights = _chosen_weights(checkpoint, ema)
    cfg = _config_for(weights)
    model = build_model(cfg)
    _load_whole(model, weights)
    count, activation = cfg.model.head.num_classes, cfg.model.backbone.act_cfg
    imagenet = ImageNet.METAINFO["classes"]
    meta = dict(
        dataset_meta=dict(classes=imagenet if count == 1000 else tuple(map(str, range(count)))),
        mmadashift=dict(
            format=FORMAT_VERSION,
            version=__version__,
            act_cfg=str(activation),
            description=describe(cfg),
        ),
    )
    with replacing(config_file) as config_part, replacing(weights_file) as weights_part:
        config_part.write_text(cfg.pretty_text, encoding="utf-8")
        torch.save(dict(meta=meta, state_dict=model.state_dict()), weights_part)
    return cfg


def _chosen_weights(checkpoint: dict[str, Any], ema: bool) -> Weights:
    if not ema:
        return checkpoint["state_dict"]
    if not (averaged := checkpoint.get("state_dict_ema")):
        raise InputError("It has no averaged weights for --ema.")
    return {key.removeprefix("module."): value for key, value in averaged.items()}


def _config_for(weights: Weights) -> Config:
    backbone = describe_backbone(weights)
    if "fc.weight" not in weights:
        raise InputError("It has no classifier (fc.weight).")
    classes, width = weights["fc.weight"].shape
    # A dict replaces the config's scheme, and is not merged into it.
    overrides = {
        f"model.backbone.{option}": dict(value, _delete_=True) if isinstance(value, dict) else value
        for option, value in backbone.items()
    }
    overrides |= {"model.head.num_classes": classes, "model.head.in_channels": width}
    options = Options(Purpose.BUILD, cfg_options=overrides)
    return prepare(read_config("imagenet_adashift_b"), options).cfg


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
    optional = (RECORD_KEY, SAMPLE_KEY, *MATCHED_KEYS, "num_batches_tracked")
    if missing := [key for key in own if key not in theirs and not key.endswith(optional)]:
        raise InputError(f"It has no weights for {abridge(missing)}.")
    for ours, key in theirs.items():
        own[ours].copy_(weights[key].view_as(own[ours]))
