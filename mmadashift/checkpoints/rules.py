"""Which weights can start which backbone.

Stock weights score nothing under another activation until they are trained, and they recover
only where the layer and its norm can learn.
"""

from typing import Any, NamedTuple

from torch import nn

from ..errors import InputError, abridge
from .reading import Weights, without_prefix


class Site(NamedTuple):
    """One activation of a backbone. The stem is stage 0."""

    name: str
    stage: int
    activation: nn.Module
    frozen: bool
    frozen_norm: bool


def check_backbone_weights(backbone: Any, weights: Weights, *, trained: bool = False) -> None:
    """Raise unless the weights can start `backbone` or, if `trained`, be used as they are."""
    _check_convolutions(backbone, weights)
    sites = backbone.activation_sites()
    _check_stored_activations(sites, weights)
    new = [s for s in sites if s.activation.state_dict() and not _stored(s, weights)]
    if trained and new:
        raise InputError(
            f"These are stock weights at {_describe(new)}, and score nothing there until trained. "
            "Use the config they were trained with (the ReLU twin, for a stock model), "
            "or fine-tune them first: train with --cfg-options load_from=PATH."
        )
    _check_can_learn(new)


def _check_convolutions(backbone: Any, weights: Weights) -> None:
    shapes = {
        f"{name}.weight": tuple(module.weight.shape)
        for name, module in backbone.named_modules()
        if isinstance(module, nn.Conv2d)
    }
    advice = "Use weights of the same architecture, depth and width as the backbone."
    if missing := [key for key in shapes if key not in weights]:
        found = f"Its keys start with {abridge(list(weights))}. " if weights else ""
        raise InputError(
            f"The checkpoint leaves {len(missing)} of {len(shapes)} backbone convolutions "
            f"unloaded: {abridge(missing)}. {found}{advice}"
        )
    for key, shape in shapes.items():
        if tuple(weights[key].shape) != shape:
            raise InputError(
                f"The backbone convolution {key} has shape {shape}, but "
                f"{tuple(weights[key].shape)} in the checkpoint. {advice}"
            )
    # A deeper network fills every convolution too, with layers that belong elsewhere.
    stages = {name for name, _ in backbone.named_children()}
    activations = tuple(f"{site.name}." for site in backbone.activation_sites())
    surplus = [
        key
        for key, value in weights.items()
        if key.partition(".")[0] in stages
        and value.ndim == 4
        and key not in shapes
        and not key.startswith(activations)
    ]
    if surplus:
        raise InputError(
            f"The checkpoint has convolutions that the backbone lacks: {abridge(surplus)}. {advice}"
        )


def _check_stored_activations(sites: list[Site], weights: Weights) -> None:
    stored = [site for site in sites if _stored(site, weights)]
    if stock := [site for site in stored if not site.activation.state_dict()]:
        raise InputError(
            f"These are AdaShift weights at {_describe(stock)}, which would drop their learned "
            "shifts. Set model.backbone.act_cfg to the activation they were trained with and "
            f"model.backbone.stock_stages={stored[0].stage - 1}. For RetinaNet from an ImageNet "
            "checkpoint, configs/coco/retinanet_adashift_b_paper.py does that."
        )
    for site in stored:
        found = _stored(site, weights)
        if found.keys() != site.activation.state_dict().keys():
            raise InputError(
                f"The checkpoint's parameters ({abridge(list(found))}) are not those of "
                f"{_describe([site])}. Set model.backbone.act_cfg to the activation it was "
                "trained with."
            )


def _check_can_learn(new: list[Site]) -> None:
    frozen = [site for site in new if site.frozen]
    frozen_norm = [site for site in new if site.frozen_norm and not site.frozen]
    remedies = []
    if frozen:
        remedies.append(
            f"keep ReLU in the frozen stages (model.backbone.stock_stages={frozen[-1].stage})"
        )
    if frozen_norm:
        remedies.append(
            "let BatchNorm learn (model.backbone.norm_eval=False, norm_cfg.requires_grad=True)"
        )
    if remedies:
        raise InputError(
            f"These are stock weights at {_describe(frozen + frozen_norm)}, where the stage or "
            f"its BatchNorm is frozen, so they cannot adapt. Either {' and '.join(remedies)}, "
            "or pass weights trained with this activation through --pretrained."
        )


def _stored(site: Site, weights: Weights) -> Weights:
    return without_prefix(weights, f"{site.name}.")


def _describe(sites: list[Site]) -> str:
    kind = type(sites[0].activation).__name__
    return f"the {kind} site{'s' * (len(sites) > 1)} {abridge([site.name for site in sites])}"
