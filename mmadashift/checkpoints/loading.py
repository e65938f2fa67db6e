"""Puts a checkpoint's weights into a backbone or a whole model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from mmengine.logging import print_log
from torch import nn

from ..errors import InputError, abridge
from .reading import Weights, read_checkpoint, with_prefix, without_prefix
from .rules import check_backbone_weights


def load_backbone(backbone: nn.Module, source: str | None, prefix: str | None = None) -> None:
    """Start a backbone from its own weights, or from those of a whole model."""
    weights = read_checkpoint(source)["state_dict"]
    prefix = (prefix or "backbone").rstrip(".") + "."
    with _naming(source):
        result = backbone.load_state_dict(without_prefix(weights, prefix) or weights, strict=False)
    _log_unloaded(source, result.missing_keys)


def load_model(model: nn.Module, weights: Weights, source: str, *, trained: bool) -> None:
    """Load a whole model: all of it if `trained`, otherwise what fits, as a start for training."""
    backbone = getattr(model, "backbone", None)
    own = model.state_dict()
    if backbone is not None and not weights.keys() & own.keys():
        weights = _from_bare_classifier(weights)
    # A head for another number of classes starts afresh.
    reshaped = [
        key
        for key, value in weights.items()
        if key in own and value.shape != own[key].shape and not key.startswith("backbone.")
    ]
    with _naming(source):
        if backbone is not None and hasattr(backbone, "activation_sites"):
            backbone_weights = backbone.rename_weights(without_prefix(weights, "backbone."))
            check_backbone_weights(backbone, backbone_weights, trained=trained)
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
    _log_unloaded(source, missing)


def _from_bare_classifier(weights: Weights) -> Weights:
    """Give torchvision's and timm's keys the names that they have in an OpenMMLab model."""
    trunk = {key: value for key, value in weights.items() if not key.startswith("fc.")}
    return with_prefix(trunk, "backbone.") | with_prefix(without_prefix(weights, "fc."), "head.fc.")


@contextmanager
def _naming(source: str | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {source}. {error}") from None


def _log_unloaded(source: str | None, missing: list[str]) -> None:
    """New activation parameters are expected; anything else deserves a warning."""
    shifts = [key for key in missing if ".shift." in key]
    others = [key for key in missing if ".shift." not in key]
    fresh = f"; {len(shifts)} AdaShift tensors start at their initial values" if shifts else ""
    print_log(f"Loaded {source}{fresh}.", "current")
    if others:
        print_log(
            f"{source} has no fitting weights for {abridge(others)}.", "current", logging.WARNING
        )
