"""Puts a checkpoint's weights into a backbone or a whole model."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any

from mmengine.logging import print_log
from mmengine.model import PretrainedInit
from torch import nn

from ..activations.base import Activation
from ..activations.record import RECORD_KEY, recorded_owners
from ..errors import InputError, abridge
from .authors import refuse_unconverted
from .reading import Weights, is_format_1, read_checkpoint, with_prefix, without_prefix
from .rules import check_backbone_weights, with_record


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
    refuse_unconverted(backbone_weights(weights))
    return "backbone." if without_prefix(weights, "backbone.") else None


def load_backbone(backbone: Any, source: str | None, prefix: str | None = None) -> None:
    weights = read_checkpoint(source)["state_dict"]
    selected = backbone_weights(weights, prefix)
    with naming(source):
        selected = _checked(backbone, selected, weights, trained=False)
        missing = backbone.load_state_dict(selected, strict=False).missing_keys
    _log_unloaded(source, missing, _site_prefixes(backbone))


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
    own, whole_file = model.state_dict(), weights
    weights = as_whole_model(model, weights)
    # A head for another number of classes starts afresh.
    reshaped = [
        key
        for key, value in weights.items()
        if key in own and value.shape != own[key].shape and not key.startswith("backbone.")
    ]
    with naming(source):
        fitting, selected = copy(weights), without_prefix(weights, "backbone.")
        if hasattr(backbone, "activation_sites"):
            selected = _checked(backbone, selected, whole_file, trained=trained)
            fitting[f"backbone.{RECORD_KEY}"] = selected[RECORD_KEY]
        else:
            refuse_unconverted(selected)
            if not selected and not trained and has_our_layers(backbone):
                raise InputError("It has no weights for the backbone.")
        refuse_foreign_layers(model, weights)
        if trained and reshaped:
            key = reshaped[0]
            raise InputError(
                f"{key} has shape {tuple(weights[key].shape)}, but {tuple(own[key].shape)} in the "
                "model. Use the config it was trained with, and check num_classes."
            )
        for key in reshaped:
            del fitting[key]
        missing, unused = model.load_state_dict(fitting, strict=False)
        # In a ConvModule; our backbones check their own sites.
        if dropped := [key for key in unused if ".activate." in key and trained]:
            raise InputError(
                f"It has activations that the model lacks: {abridge(dropped)}. "
                "Set the act_cfg that it was trained with."
            )
        if trained and (waiting := _waiting_layers(model)):
            raise InputError(
                f"It was trained with other activations at {abridge(waiting)}. Use the config it "
                "was trained with, or fine-tune it first: train with --cfg-options load_from=PATH."
            )
        if trained and missing:
            raise InputError(
                f"It has no weights for {abridge(missing)}. "
                "Give the checkpoint of a whole model trained with this config."
            )
    _log_unloaded(source, missing, _site_prefixes(model))


def refuse_foreign_layers(model: nn.Module, weights: Weights) -> None:
    """Raise if the weights record one of our layers where the model has none."""
    ours = {
        name
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, Activation) or hasattr(module, "activation_sites")
    }
    if foreign := [name or "the backbone" for name in recorded_owners(weights) if name not in ours]:
        raise InputError(
            f"It has activations that the model lacks, in {abridge(foreign)}. Give the scheme "
            "that it was trained with as --activation, with --neck-and-head if it had that, "
            "or set the act_cfg that it had."
        )


def _checked(backbone: Any, selected: Weights, whole_file: Weights, *, trained: bool) -> Weights:
    renamed = backbone.rename_weights(selected)
    recorded = with_record(backbone, renamed, is_format_1=is_format_1(whole_file))
    check_backbone_weights(backbone, recorded, trained=trained)
    return recorded


def has_our_layers(backbone: Any) -> bool:
    """Such a backbone's own starting weights are not fetched when a whole model is loaded."""
    parts = backbone.modules() if isinstance(backbone, nn.Module) else ()
    return hasattr(backbone, "activation_sites") or any(isinstance(m, Activation) for m in parts)


def _waiting_layers(model: nn.Module) -> list[str]:
    return [name for name, module in model.named_modules() if getattr(module, "stand_in", None)]


def _site_prefixes(model: nn.Module) -> tuple[str, ...]:
    names = [name for name, module in model.named_modules() if isinstance(module, Activation)]
    for name, module in model.named_modules():
        sites: Any = getattr(module, "activation_sites", list)()
        names += [f"{name}.{site.name}".lstrip(".") for site in sites]
    return tuple(f"{name}." for name in names)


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
