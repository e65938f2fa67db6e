"""Puts a checkpoint's weights into a backbone or a whole model."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any

from mmengine.logging import print_log
from mmengine.model import PretrainedInit
from torch import nn

from ..errors import InputError, abridge
from .activation_record import RECORD_KEY, is_format_1
from .authors import refuse_unconverted
from .reading import Weights, read_checkpoint, with_prefix, without_prefix
from .rules import check_backbone_weights


def pretrained_step(backbone_cfg: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of a backbone's `init_cfg` that names its starting weights; empty if none does."""
    configured = backbone_cfg.get("init_cfg") or []
    steps = [configured] if isinstance(configured, Mapping) else configured
    return next((step for step in steps if step["type"] in ("Pretrained", PretrainedInit)), {})


def backbone_weights(weights: Weights, prefix: str | None = None) -> Weights:
    """Select them from a backbone's own weights, or from those of a whole model."""
    prefixes = [f"{prefix.rstrip('.')}."] if prefix else []
    return next(
        filter(None, (without_prefix(weights, p) for p in [*prefixes, "backbone."])), weights
    )


def prefix_for_stock_backbone(weights: Weights) -> str | None:
    _require_stock(backbone_weights(weights))
    return "backbone." if without_prefix(weights, "backbone.") else None


def load_backbone(backbone: Any, source: str | None, prefix: str | None = None) -> None:
    weights = read_checkpoint(source)["state_dict"]
    selected = backbone_weights(weights, prefix)
    with naming(source):
        _check(backbone, selected, weights, trained=False)
        missing = backbone.load_state_dict(selected, strict=False).missing_keys
    _log_unloaded(source, missing, _site_prefixes(backbone, ""))


def as_whole_model(model: nn.Module, weights: Weights) -> Weights:
    """Give torchvision's and timm's keys the names that they have in an OpenMMLab model."""
    if not hasattr(model, "backbone") or without_prefix(weights, "backbone."):
        return weights
    head = {k: v for k, v in weights.items() if k.startswith(("fc.", "head.fc."))}
    trunk = {key: value for key, value in weights.items() if key not in head}
    if trunk.keys() & model.state_dict().keys():
        return weights
    renamed = copy(weights)
    renamed.clear()
    renamed |= with_prefix(trunk, "backbone.")
    renamed |= {"head." + key.removeprefix("head."): value for key, value in head.items()}
    return renamed


def load_model(model: nn.Module, weights: Weights, source: str, *, trained: bool) -> None:
    """Load a whole model: all of it if `trained`, otherwise what fits, as a start for training."""
    backbone = getattr(model, "backbone", None)
    own = model.state_dict()
    weights = as_whole_model(model, weights)
    # A head for another number of classes starts afresh.
    reshaped = [
        key
        for key, value in weights.items()
        if key in own and value.shape != own[key].shape and not key.startswith("backbone.")
    ]
    with naming(source):
        if hasattr(backbone, "activation_sites"):
            _check(backbone, without_prefix(weights, "backbone."), weights, trained=trained)
        else:
            _require_stock(without_prefix(weights, "backbone."))
        if trained and reshaped:
            key = reshaped[0]
            raise InputError(
                f"{key} has shape {tuple(weights[key].shape)}, but {tuple(own[key].shape)} in the "
                "model. Use the config it was trained with, and check num_classes."
            )
        fitting = copy(weights)
        for key in reshaped:
            del fitting[key]
        missing, unused = model.load_state_dict(fitting, strict=False)
        # In a ConvModule; our backbones check their own sites.
        if dropped := [key for key in unused if ".activate." in key and trained]:
            raise InputError(
                f"It has activations that the model lacks: {abridge(dropped)}. "
                "Set the act_cfg that it was trained with."
            )
        if trained and missing:
            raise InputError(
                f"It has no weights for {abridge(missing)}. "
                "Give the checkpoint of a whole model trained with this config."
            )
    _log_unloaded(source, missing, _site_prefixes(backbone, "backbone."))


def _check(backbone: Any, selected: Weights, whole_file: Weights, *, trained: bool) -> None:
    check_backbone_weights(
        backbone,
        backbone.rename_weights(selected),
        trained=trained,
        unrecorded_is_stock=not is_format_1(whole_file),
    )


def _require_stock(backbone: Weights) -> None:
    refuse_unconverted(backbone)
    if RECORD_KEY in backbone:
        raise InputError(
            "Its backbone has other activations than this config's stock one. "
            "Give the scheme that it was trained with as --activation."
        )


def _site_prefixes(backbone: Any, prefix: str) -> tuple[str, ...]:
    sites = backbone.activation_sites() if hasattr(backbone, "activation_sites") else []
    return tuple(f"{prefix}{site.name}." for site in sites)


@contextmanager
def naming(source: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {source}. {error}") from None


def _log_unloaded(source: str | None, missing: list[str], sites: tuple[str, ...]) -> None:
    """New activation parameters are expected; anything else deserves a warning."""
    others = [key for key in missing if not key.startswith(sites)]
    new = len(missing) - len(others)
    fresh = f"; {new} tensors of the activations start at their initial values" if new else ""
    print_log(f"Loaded {source}{fresh}.", "current")
    if others:
        print_log(
            f"{source} has no fitting weights for {abridge(others)}.", "current", logging.WARNING
        )
