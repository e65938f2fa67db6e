"""Which weights can start which of our backbones.

Under a layer that is not matched to them, weights score nothing until they are trained, and they
recover only where the layer and its norm can learn.
"""

from torch import nn

from ..activations.adashift import AdaShift
from ..activations.record import Record, read_record
from ..activations.sites import Site
from ..activations.swap.curves import Curve, curve_named
from ..activations.swap.origins import is_waiting, learned, recorded_curve, require_sharpness
from ..activations.swap.starts import unmatched_advice
from ..errors import InputError, abridge
from .authors import CONVERT, refuse_unconverted
from .protocol import Backbone
from .reading import Weights, without_prefix


def check_backbone_weights(
    backbone: Backbone, weights: Weights, *, trained: bool = False
) -> dict[Site, Curve | None]:
    """Raise unless the weights can start `backbone` or, if `trained`, be used as they are.

    Returns the sites where they were trained with another activation, and its curve if known.
    """
    # A user's own layer may have the authors' names.
    refuse_unconverted(weights.keys() - backbone.state_dict().keys())
    sites = backbone.activation_sites()
    _check_layers(backbone, sites, weights)
    stock, record = backbone.stock_activation.__name__, read_record(weights)
    origins = {site: _origin(site, weights, record, stock) for site in sites}
    _check_stored_activations(origins, weights)

    new: dict[Site, Curve | None] = {}
    for site in sites:
        entries = _entries(site, weights)
        if is_waiting(entries):
            origins[site] = stock
        if origins[site] != site.signature or _misses_its_own(site, entries):
            is_stock = origins[site] == stock
            new[site] = curve_named(stock) if is_stock else recorded_curve(origins[site], entries)
        else:
            require_sharpness(site.activation, entries, record, site.name)
    if not new:
        return new
    origin = "stock" if (first := origins[next(iter(new))]) == stock else first
    if trained:
        raise InputError(
            f"These are {origin} weights at {_describe(list(new))}, so they are not this model's. "
            f"Use the config they were trained with (the {stock} twin, for a stock model), or "
            "fine-tune them first: train with --cfg-options load_from=PATH."
        )
    _check_can_learn(backbone, new, origin, stock)
    return new


def _origin(site: Site, weights: Weights, record: Record | None, stock: str) -> str:
    """The activation that the weights had here. Where nothing tells, the site's own."""
    if record and site.name in record.sites:
        return record.sites[site.name]
    own = site.activation.state_dict()
    # With no record, another loader than ours has brought them.
    may_be_own = not own if record is None else not (record.is_complete or learned(own))
    return site.signature if may_be_own or _stored(site, weights) else stock


def _misses_its_own(site: Site, entries: Weights) -> bool:
    """Under the right signature: its parameters, or the sharpness that torch's SiLU cannot take."""
    if isinstance(site.activation, AdaShift) or "sharpness" not in entries:
        return bool(learned(site.activation.state_dict())) and not learned(entries)
    return not site.activation.state_dict() and bool((entries["sharpness"] != 1).any())


def _check_layers(backbone: Backbone, sites: list[Site], weights: Weights) -> None:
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
    stages = {name for name, _ in backbone.named_modules()}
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
    if bare := [site for site in stored if not learned(site.activation.state_dict())]:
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
        if _shapes(found) != _shapes(learned(site.activation.state_dict())):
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


def _check_can_learn(
    backbone: Backbone, new: dict[Site, Curve | None], origin: str, stock: str
) -> None:
    if frozen := [site for site in new if site.frozen]:
        remedy = (
            f"keep {stock} in the frozen stages (model.backbone.stock_stages={frozen[-1].stage})"
            if origin == "stock"
            else "freeze no stage (model.backbone.frozen_stages=-1)"
        )
        raise InputError(
            f"These are {origin} weights at {_describe(frozen)}, where the stage is frozen and a "
            f"new activation could learn nothing. Either {remedy}, or pass weights trained with "
            "this activation through --pretrained."
        )
    matcher = backbone.matcher
    if stuck := [s for s in new if s.frozen_norm and not matcher.can_keep(s.activation, new[s])]:
        raise InputError(
            f"These are {origin} weights at {_describe(stuck)}. "
            + unmatched_advice(stuck[0].activation, matcher)
        )


def _entries(site: Site, weights: Weights) -> Weights:
    return without_prefix(weights, f"{site.name}.")


def _stored(site: Site, weights: Weights) -> Weights:
    return learned(_entries(site, weights))


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {key: tuple(value.shape) for key, value in weights.items()}


def _describe(sites: list[Site]) -> str:
    kind = type(sites[0].activation).__name__
    return f"the {kind} site{'s' * (len(sites) > 1)} {abridge([site.name for site in sites])}"
