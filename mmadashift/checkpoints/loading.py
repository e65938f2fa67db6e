"""Puts a checkpoint's weights into a backbone or a whole model."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any

from mmengine.model import PretrainedInit
from torch import nn

from ..activations.base import Activation
from ..activations.record import RECORD_KEY, recorded_owners, write_record
from ..activations.sites import HasSites
from ..errors import InputError, abridge
from .authors import refuse_unconverted
from .protocol import Backbone, backbone_of, is_ours
from .reading import Weights, read_checkpoint, with_prefix, without_prefix
from .rules import check_backbone_weights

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
    """Select them from a backbone's own weights, or from those of a whole model."""
    prefixes = [f"{prefix.rstrip('.')}."] if prefix else []
    return next(
        filter(None, (without_prefix(weights, p) for p in [*prefixes, "backbone."])), weights
    )


def prefix_for_stock_backbone(weights: Weights) -> str | None:
    refuse_unconverted(backbone_weights(weights))
    return "backbone." if without_prefix(weights, "backbone.") else None


def load_backbone(backbone: Backbone, source: str | None, prefix: str | None = None) -> None:
    selected = backbone_weights(read_checkpoint(source)["state_dict"], prefix)
    with naming(source):
        selected = _checked(backbone, selected, trained=False)
        missing = backbone.load_state_dict(selected, strict=False).missing_keys
    _log_unloaded(source, missing, _site_prefixes(backbone.named_modules()))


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
        if is_ours(backbone):
            selected = _checked(backbone, selected, trained=trained)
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
        # Those without a record; our backbones check their own sites.
        if dropped := [key for key in unused if trained and _LAYER_KEY.search(key)]:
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
    _log_unloaded(source, missing, _site_prefixes(model.named_modules()))


def refuse_foreign_layers(model: nn.Module, weights: Weights) -> None:
    """Raise if the weights record one of our layers where the model has none."""
    modules = model.named_modules(remove_duplicate=False)
    ours = {name for name, module in modules if _has_sites_or_is_one(module)}
    if foreign := [name or "the backbone" for name in recorded_owners(weights) if name not in ours]:
        raise InputError(
            f"It has activations that the model lacks, in {abridge(foreign)}. Give the scheme "
            "that it was trained with as --activation, with --neck-and-head if it had that, "
            "or set the act_cfg that it had."
        )


def _checked(backbone: Backbone, selected: Weights, *, trained: bool) -> Weights:
    # Our reader has migrated the file, so weights without a record are stock ones.
    recorded = {RECORD_KEY: write_record({})} | backbone.rename_weights(selected)
    check_backbone_weights(backbone, recorded, trained=trained)
    return recorded


def has_our_layers(backbone: nn.Module | None) -> bool:
    """Such a backbone's own starting weights are not fetched when a whole model is loaded."""
    return any(map(_has_sites_or_is_one, backbone.modules() if backbone is not None else ()))


def _has_sites_or_is_one(module: nn.Module) -> bool:
    return isinstance(module, Activation | HasSites)


def _waiting_layers(model: nn.Module) -> list[str]:
    return [name for name, m in model.named_modules() if isinstance(m, Activation) and m.stand_in]


def _site_prefixes(modules: Iterable[tuple[str, nn.Module]]) -> tuple[str, ...]:
    names = []
    for name, module in modules:
        if isinstance(module, Activation):
            names.append(name)
        elif isinstance(module, HasSites):
            names += [f"{name}.{site.name}".lstrip(".") for site in module.activation_sites()]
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
    logger.info(f"Loaded {source}{fresh}.")
    if others:
        logger.warning(f"{source} has no fitting weights for {abridge(others)}.")
