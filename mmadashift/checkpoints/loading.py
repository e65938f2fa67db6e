"""Puts a checkpoint's weights into a backbone or a whole model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from mmengine.logging import print_log
from torch import nn

from ..errors import InputError, abridge
from .activation_record import is_format_1
from .reading import Weights, read_checkpoint, with_prefix, without_prefix
from .rules import check_backbone_weights


def load_backbone(backbone: Any, source: str | None, prefix: str | None = None) -> None:
    """Start a backbone from its own weights, or from those of a whole model."""
    weights = read_checkpoint(source)["state_dict"]
    prefix = (prefix or "backbone").rstrip(".") + "."
    selected = without_prefix(weights, prefix) or weights
    with _naming(source):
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
    with _naming(source):
        if hasattr(backbone, "activation_sites"):
            _check(backbone, without_prefix(weights, "backbone."), weights, trained=trained)
        if trained and reshaped:
            key = reshaped[0]
            raise InputError(
                f"{key} has shape {tuple(weights[key].shape)}, but {tuple(own[key].shape)} in the "
                "model. Use the config it was trained with, and check num_classes."
            )
        fitting = copy(weights)
        for key in reshaped:
            del fitting[key]
        missing = model.load_state_dict(fitting, strict=False).missing_keys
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


def _site_prefixes(backbone: Any, prefix: str) -> tuple[str, ...]:
    sites = backbone.activation_sites() if hasattr(backbone, "activation_sites") else []
    return tuple(f"{prefix}{site.name}." for site in sites)


@contextmanager
def _naming(source: str | None) -> Iterator[None]:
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
