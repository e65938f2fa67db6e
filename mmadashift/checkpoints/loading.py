"""Puts a checkpoint's weights into a backbone or a whole model."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any

from mmengine.model import PretrainedInit
from torch import nn

from ..activations.record import RECORD_KEY, Weights, with_prefix, without_prefix, write_record
from ..activations.sites.rule import examine
from ..activations.sites.site import sites_in
from ..errors import InputError, abridge
from .architecture import require_same_architecture
from .authors import refuse_unconverted
from .reading import read_checkpoint

logger = logging.getLogger("mmadashift")
_LAYER_KEY = re.compile(r"\.activate\.|\.shift\.out_norm\.")


def is_pretrained(step: Mapping[str, Any]) -> bool:
    return step.get("type") in ("Pretrained", PretrainedInit)


def init_steps(init_cfg: Any) -> list[Any]:
    return [init_cfg] if isinstance(init_cfg, Mapping) else list(init_cfg or [])


def pretrained_step(backbone_cfg: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of a backbone's `init_cfg` that names its starting weights; empty if none does."""
    return next(filter(is_pretrained, init_steps(backbone_cfg.get("init_cfg"))), {})


def backbone_weights(weights: Weights, prefix: str | None = None) -> Weights:
    """Select a backbone's weights from its own, or from those of a whole model."""
    prefixes = [f"{prefix.rstrip('.')}."] if prefix else []
    return next(
        filter(None, (without_prefix(weights, p) for p in [*prefixes, "backbone."])), weights
    )


def prefix_for_stock_backbone(weights: Weights) -> str | None:
    refuse_unconverted(backbone_weights(weights))
    return "backbone." if without_prefix(weights, "backbone.") else None


def backbone_of(model: nn.Module) -> nn.Module | None:
    """The model's backbone. The three libraries' models all have it under this name."""
    return dict(model.named_children()).get("backbone")


def load_backbone(backbone: nn.Module, source: str | None, prefix: str | None = None) -> None:
    """Load the starting weights of one of our backbones."""
    selected = backbone_weights(read_checkpoint(source)["state_dict"], prefix)
    with naming(source):
        missing = backbone.load_state_dict(_fitted(backbone, selected), strict=False).missing_keys
    _log_unloaded(source, missing, backbone)


def as_whole_model(model: nn.Module, weights: Weights) -> Weights:
    """Give torchvision's and timm's keys the names that they have in an OpenMMLab model."""
    if backbone_of(model) is None or without_prefix(weights, "backbone."):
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


def load_model(model: nn.Module, weights: Weights, source: str | None, *, trained: bool) -> None:
    """Load a whole model: all of it if `trained`, otherwise what fits, as a start for training."""
    backbone, own = backbone_of(model), model.state_dict()
    weights = as_whole_model(model, weights)
    # A head for another number of classes starts afresh.
    reshaped = [
        key
        for key, value in weights.items()
        if key in own and value.shape != own[key].shape and not key.startswith("backbone.")
    ]
    with naming(source):
        fitting, selected = copy(weights), without_prefix(weights, "backbone.")
        if backbone is not None and hasattr(backbone, "rename_weights"):
            for key in selected:
                del fitting[f"backbone.{key}"]
            fitting |= with_prefix(_fitted(backbone, selected), "backbone.")
        else:
            refuse_unconverted(selected)
            if not (selected or trained) and backbone is not None and sites_in(backbone):
                raise InputError("It has no weights for the backbone.")
        examine(model, fitting, trained=trained)
        if trained and reshaped:
            key = reshaped[0]
            raise InputError(
                f"{key} has shape {tuple(weights[key].shape)}, but {tuple(own[key].shape)} in the "
                "model. Use the config it was trained with, and check num_classes."
            )
        for key in reshaped:
            del fitting[key]
        missing, unused = model.load_state_dict(fitting, strict=False)
        # Layers from before format 3 outside a backbone, which have no record.
        if dropped := [key for key in unused if trained and _LAYER_KEY.search(key)]:
            raise InputError(
                f"It has activations that the model lacks: {abridge(dropped)}. "
                "Set the act_cfg that it was trained with."
            )
        if trained and missing:
            raise InputError(
                f"It has no weights for {abridge(missing)}. "
                "Give the checkpoint of a whole model trained with this config."
            )
    _log_unloaded(source, missing, model)


def _fitted(backbone: Any, weights: Weights) -> Weights:
    """Give weights the names of one of our backbones, and check that they are for it."""
    weights = backbone.rename_weights(weights)
    require_same_architecture(backbone, weights)
    # Our reader has migrated the file, so sites without a record are stock.
    return {RECORD_KEY: write_record({})} | weights


@contextmanager
def naming(source: str | None) -> Iterator[None]:
    """Begin the message of each InputError inside with the checkpoint's source."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {source}. {error}") from None


def _log_unloaded(source: str | None, missing: list[str], model: nn.Module) -> None:
    """Log the loading, and warn of missing weights that are no new activation's."""
    sites = tuple(f"{each.name}." for each in sites_in(model))
    others = [key for key in missing if not key.startswith(sites)]
    new = len(missing) - len(others)
    fresh = f"; {new} tensors of the activations start at their initial values" if new else ""
    logger.info(f"Loaded {source}{fresh}.")
    if others:
        logger.warning(f"{source} has no fitting weights for {abridge(others)}.")
