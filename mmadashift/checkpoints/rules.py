"""Which weights can start which backbone.

Weights score nothing under another activation until they are trained, and they recover only
where the layer and its norm can learn.
"""

from typing import Any, NamedTuple

from torch import nn

from ..errors import InputError, abridge
from .activation_record import read_record
from .authors import CONVERT, refuse_unconverted
from .reading import Weights, without_prefix

# The one layer of ours in checkpoint format 1, which had no record.
_FORMAT_1_KEYS = {"shift.out_norm.weight", "shift.out_norm.bias"}
_FORMAT_1_SIGNATURE = "AdaShift(GlobalShift, SigmoidGate)"


class Site(NamedTuple):
    """One activation of a backbone. The stem is stage 0."""

    name: str
    stage: int
    activation: nn.Module
    frozen: bool
    frozen_norm: bool

    @property
    def signature(self) -> str:
        return getattr(self.activation, "signature", type(self.activation).__name__)


def check_backbone_weights(
    backbone: Any, weights: Weights, *, trained: bool = False, unrecorded_is_stock: bool = False
) -> None:
    """Raise unless the weights can start `backbone` or, if `trained`, be used as they are.

    Weights without a record are stock ones or in format 1, and only their file can tell which.
    Unless `unrecorded_is_stock`, a site without parameters gives them the benefit of the doubt.
    """
    # A user's own layer may have the authors' names.
    refuse_unconverted(weights.keys() - backbone.state_dict().keys())
    sites = backbone.activation_sites()
    _check_layers(backbone, sites, weights)
    stock = backbone.stock_activation.__name__
    record = read_record(weights)
    origins = {}
    for site in sites:
        keys = _stored(site, weights).keys()
        if record is not None:
            origins[site] = record.get(site.name, stock)
        elif keys == _FORMAT_1_KEYS:
            origins[site] = _FORMAT_1_SIGNATURE
        elif keys or not (unrecorded_is_stock or site.activation.state_dict()):
            origins[site] = site.signature
        else:
            origins[site] = stock
    _check_stored_activations(origins, weights)

    new = [
        site
        for site in sites
        if origins[site] != site.signature
        or (site.activation.state_dict() and not _stored(site, weights))
    ]
    if not new:
        return
    origin = "stock" if origins[new[0]] == stock else origins[new[0]]
    if trained:
        raise InputError(
            f"These are {origin} weights at {_describe(new)}, and score nothing there until "
            f"trained. Use the config they were trained with (the {stock} twin, for a stock "
            "model), or fine-tune them first: train with --cfg-options load_from=PATH."
        )
    _check_can_learn(new, origin, stock)


def _check_layers(backbone: Any, sites: list[Site], weights: Weights) -> None:
    activations = tuple(f"{site.name}." for site in sites)
    shapes = {
        f"{name}.weight": tuple(module.weight.shape)
        for name, module in backbone.named_modules()
        if isinstance(module, nn.Conv2d | nn.Linear) and not f"{name}.".startswith(activations)
    }
    advice = "Use weights of the same architecture, depth and width as the backbone."
    if missing := [key for key in shapes if key not in weights]:
        # mmengine's own loaders show us no key that lacks the backbone's prefix.
        hidden = f"If it is from the AdaShift authors' code: {CONVERT} Otherwise: "
        found = f"Its keys start with {abridge(list(weights))}. " if weights else hidden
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
    own = backbone.state_dict()
    surplus = [
        key
        for key, value in weights.items()
        if key.partition(".")[0] in stages
        and value.ndim == 4
        and key not in own
        and not key.startswith(activations)
    ]
    if surplus:
        raise InputError(
            f"The checkpoint has convolutions that the backbone lacks: {abridge(surplus)}. {advice}"
        )


def _check_stored_activations(origins: dict[Site, str], weights: Weights) -> None:
    stored = [site for site in origins if _stored(site, weights)]
    if bare := [site for site in stored if not site.activation.state_dict()]:
        origin = origins[bare[0]]
        kind = "another activation's" if origin == bare[0].signature else origin.partition("(")[0]
        raise InputError(
            f"These are {kind} weights at {_describe(bare)}, which would drop their learned "
            "parameters. Set model.backbone.act_cfg to the activation they were trained with and "
            f"model.backbone.stock_stages={stored[0].stage - 1}. For RetinaNet from an ImageNet "
            "checkpoint, configs/coco/retinanet_adashift_b_paper.py does that."
        )
    remedy = "Set model.backbone.act_cfg to the activation it was trained with."
    for site in stored:
        found = _stored(site, weights)
        if _shapes(found) != _shapes(site.activation.state_dict()):
            origin = "" if origins[site] == site.signature else f" of {origins[site]}"
            raise InputError(
                f"The checkpoint's parameters{origin} ({abridge(list(found))}) are not those of "
                f"{_describe([site])}. {remedy}"
            )
        if origins[site] != site.signature:
            raise InputError(
                f"The checkpoint has {origins[site]} at {site.name}, but the model has "
                f"{site.signature}. {remedy}"
            )


def _check_can_learn(new: list[Site], origin: str, stock: str) -> None:
    frozen = [site for site in new if site.frozen]
    frozen_norm = [site for site in new if site.frozen_norm and not site.frozen]
    remedies = []
    if frozen and origin == "stock":
        remedies.append(
            f"keep {stock} in the frozen stages (model.backbone.stock_stages={frozen[-1].stage})"
        )
    elif frozen:
        remedies.append("freeze no stage (model.backbone.frozen_stages=-1)")
    if frozen_norm:
        remedies.append(
            "let BatchNorm learn (model.backbone.norm_eval=False, norm_cfg.requires_grad=True)"
        )
    if remedies:
        raise InputError(
            f"These are {origin} weights at {_describe(frozen + frozen_norm)}, where the stage or "
            f"its BatchNorm is frozen, so they cannot adapt. Either {' and '.join(remedies)}, "
            "or pass weights trained with this activation through --pretrained."
        )


def _stored(site: Site, weights: Weights) -> Weights:
    return without_prefix(weights, f"{site.name}.")


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {key: tuple(value.shape) for key, value in weights.items()}


def _describe(sites: list[Site]) -> str:
    kind = type(sites[0].activation).__name__
    return f"the {kind} site{'s' * (len(sites) > 1)} {abridge([site.name for site in sites])}"
