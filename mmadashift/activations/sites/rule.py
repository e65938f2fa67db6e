"""The loading rule: whether some weights are a layer's own, can start it, or are refused.

Under a layer that is not matched to them, weights score nothing until they are trained, and they
recover only where the layer and its norm can learn.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...errors import InputError, abridge
from ..adashift import MATCHED_KEYS, AdaShift
from ..base import Activation
from ..record import (
    ANY_CURVE,
    RECORD_KEY,
    SAMPLE_KEY,
    SETTLED,
    Record,
    Weights,
    signature_of,
    without_prefix,
)
from .curves import Curve, recorded_curve
from .matching import can_keep
from .renaming import recorded_names, records_with_sources
from .site import Sited, sites_in

STOCK = "stock"
_SAMPLE_SIZE = 16


class Finding(NamedTuple):
    """What some weights hold at one site."""

    sited: Sited
    # The checkpoint's name for the site, and its tensors there.
    name: str
    entries: Weights
    # The signature of the activation that they were trained with, or STOCK.
    origin: str
    # They were not trained with this layer.
    is_new: bool

    @property
    def curve(self) -> Curve | None:
        is_stock = self.origin == STOCK
        return self.sited.site.stock if is_stock else recorded_curve(self.origin, self.entries)


def examine(
    model: nn.Module, weights: Weights, prefix: str = "", *, trained: bool = False
) -> list[Finding]:
    """Raise unless the weights can start the model or, if `trained`, be used as they are.

    Returns a finding for each site that they have, or whose weight before it they have.
    """
    sites, records = sites_in(model, prefix), records_with_sources(weights)
    names = recorded_names(sites, records)
    _refuse_dropped(model, prefix, {n: r for n, r in records.items() if n not in names.values()})
    open_parts = tuple(name[:-1] for name in records if name.endswith(ANY_CURVE))
    findings = []
    for each in sites:
        name = names.get(each.name, each.name)
        entries = without_prefix(weights, f"{name}.")
        if (entries or each.source in weights) and entries.get(RECORD_KEY) is not SETTLED:
            is_open = each.name.startswith(open_parts) or each.site.stock is None
            findings.append(_finding(each, name, entries, records.get(name), is_open))
    findings = _with_replaced_weights(findings, weights, records)
    _check_stored(findings)
    if new := [each for each in findings if each.is_new]:
        _check_start(new, trained)
    return findings


def sample_of(weight: Tensor) -> Tensor:
    """The first values of a weight. They change with it when checkpoints are averaged."""
    return weight.detach()[:1].flatten()[:_SAMPLE_SIZE].clone()


def learned(entries: Weights) -> Weights:
    """The entries that training changes, and another activation would lose."""
    others = (*MATCHED_KEYS, RECORD_KEY, SAMPLE_KEY)
    return {key: value for key, value in entries.items() if key not in others}


def _finding(
    sited: Sited, name: str, entries: Weights, record: Record | None, is_open: bool
) -> Finding:
    """Judge one site. `is_open` says that a layer without parameters may have left no record."""
    layer, stock = sited.layer, sited.site.stock
    own, stored, signature = learned(layer.state_dict()), learned(entries), signature_of(layer)
    # Format 3 has 0 for a layer that was saved before its match.
    if "sharpness" in entries and not entries["sharpness"].any():
        return Finding(sited, name, entries, STOCK, True)
    origin = record.signature if record else signature if entries else STOCK
    if origin == STOCK and not own and (is_open or (stock and stock.name == signature)):
        origin = signature
    is_new = origin != signature or bool(own and not stored)
    if isinstance(layer, AdaShift):
        if not is_new and stored and record and record.format > 2 and "sharpness" not in entries:
            raise InputError(
                f"It has lost {name}.sharpness. Save the whole state dict, buffers too."
            )
    elif "sharpness" in entries and not own:
        # Torch's SiLU cannot take the sharpness of ours.
        is_new |= bool(entries["sharpness"] != 1)
    return Finding(sited, name, entries, origin, is_new)


def _with_replaced_weights(
    findings: list[Finding], weights: Weights, records: dict[str, Record]
) -> list[Finding]:
    """Notice layers that were saved beside other weights, as after `state.update(relu_weights)`."""
    sampled = [
        each
        for each in findings
        if SAMPLE_KEY in each.entries
        and each.sited.source in weights
        and getattr(records.get(each.name), "format", 0) > 3
    ]
    apart = [
        each
        for each in sampled
        if not _is_alike(each.entries[SAMPLE_KEY], sample_of(weights[str(each.sited.source)]))
    ]
    if 2 * len(apart) <= len(sampled):
        # In a trained model, a few other weights are the user's own edit.
        apart = [each for each in apart if _is_untrained(each.entries)]
    if foreign := [e for e in apart if not (_is_untrained(e.entries) or _is_in_model(e))]:
        raise InputError(
            f"Its layers at {_describe(foreign)} were saved beside other weights than it has now. "
            f"Load the stock weights alone, with strict=False. If the two do belong together, "
            f"drop the keys that end in {SAMPLE_KEY}."
        )
    names = {each.name for each in apart}
    return [e._replace(origin=STOCK, is_new=True) if e.name in names else e for e in findings]


def _is_alike(a: Tensor, b: Tensor) -> bool:
    """Whether two samples are equal but for rounding and a factor, as folding a norm gives."""
    a, b = a.cpu().double(), b.cpu().double()
    return a.shape == b.shape and not (a @ b).abs() < 0.9 * a.norm() * b.norm()


def _is_untrained(entries: Weights) -> bool:
    biases = [value for key, value in entries.items() if key.endswith("out_norm.bias")]
    return bool(biases) and not any(bias.any() for bias in biases)


def _is_in_model(finding: Finding) -> bool:
    """Whether the entries are those that the layer has already."""
    own = finding.sited.layer.state_dict(keep_vars=True)
    pairs = [(own[key], value) for key, value in finding.entries.items() if key in own]
    return all(torch.equal(a, b.to(a)) for a, b in pairs)


def _refuse_dropped(model: nn.Module, prefix: str, unplaced: dict[str, Record]) -> None:
    """Raise for layers that have no site, unless the model lacks their whole part."""
    if not unplaced:
        return
    modules = dict(model.named_modules(prefix=prefix.removesuffix("."), remove_duplicate=False))
    dropped = [
        name
        for name, record in unplaced.items()
        if not (name.endswith(ANY_CURVE) or isinstance(modules.get(name), Activation))
        and _part_of(name, record) in modules
    ]
    if dropped:
        raise InputError(
            f"It has activations that the model lacks: {abridge(dropped)}. Give the scheme that "
            "it was trained with as --activation, with --neck-and-head if it had that, or set "
            "the act_cfg that it had. In Python, mmadashift.restore rebuilds a swapped model."
        )


def _part_of(name: str, record: Record) -> str:
    """The module that a layer belongs with: that of its weight, or else the one that holds it."""
    while not record.source and name.rpartition(".")[2] == "layer":
        name = name.rpartition(".")[0]
    return (record.source or name.partition(".calls.")[0]).rpartition(".")[0]


def _check_stored(findings: Sequence[Finding]) -> None:
    """Refuse learned parameters that the layers would drop or misread."""
    stored = [each for each in findings if learned(each.entries) and each.origin != STOCK]
    if bare := [each for each in stored if not learned(each.sited.layer.state_dict())]:
        is_named = bare[0].origin != signature_of(bare[0].sited.layer)
        kind = bare[0].origin.partition("(")[0] if is_named else "another activation's"
        stages = ""
        if (stage := stored[0].sited.site.stage) is not None:
            stages = (
                f" Set model.backbone.stock_stages={stage - 1} too. For RetinaNet from an "
                "ImageNet checkpoint, configs/coco/retinanet_adashift_b_paper.py does that."
            )
        raise InputError(
            f"These are {kind} weights at {_describe(bare)}, which would drop their learned "
            f"parameters. {_remedy(bare[0])}{stages}"
        )
    for each in stored:
        found, signature = learned(each.entries), signature_of(each.sited.layer)
        if _shapes(found) != _shapes(learned(each.sited.layer.state_dict())):
            origin = "" if each.origin == signature else f" of {each.origin}"
            raise InputError(
                f"The checkpoint's parameters{origin} ({abridge(list(found))}) are not those of "
                f"{_describe([each])}. {_remedy(each)}"
            )
        if each.origin != signature:
            raise InputError(
                f"The checkpoint has {each.origin} at {each.name}, but the model has "
                f"{signature}. {_remedy(each)}"
            )


def _check_start(new: list[Finding], trained: bool) -> None:
    """Refuse weights of another activation where they would not work."""
    origin = new[0].origin
    if trained:
        raise InputError(
            f"It was trained with other activations. These are {origin} weights at "
            f"{_describe(new)}, so they are not this model's. Use the config they were trained "
            "with, or fine-tune them first: train with --cfg-options load_from=PATH."
        )
    if frozen := [each for each in new if each.sited.site.is_frozen]:
        remedy = "freeze no stage (model.backbone.frozen_stages=-1)"
        if origin == STOCK:
            last = max(each.sited.site.stage or 0 for each in frozen)
            remedy = f"keep the frozen stages stock (model.backbone.stock_stages={last})"
        raise InputError(
            f"These are {origin} weights at {_describe(frozen)}, where the stage is frozen and a "
            f"new activation could learn nothing. Either {remedy}, or pass weights trained with "
            "this activation through --pretrained."
        )
    held = [each for each in new if each.sited.site.has_frozen_norm]
    if stuck := [e for e in held if not can_keep(e.sited.layer, e.sited.site, e.curve)]:
        _, layer, site = stuck[0].sited
        fault, remedy = "cannot be", "Choose an AdaShift scheme or silu"
        if isinstance(layer, AdaShift) and not site.options.is_on:
            fault, remedy = "is not", "Drop model.backbone.match=False"
        raise InputError(
            f"These are {origin} weights at {_describe(stuck)}. The layer {fault} matched to them, "
            f"and with BatchNorm frozen they cannot adapt. {remedy}, pass weights trained with "
            "this activation through --pretrained, or let BatchNorm learn (--cfg-options "
            "model.backbone.norm_eval=False model.backbone.norm_cfg.requires_grad=True), which "
            "ruins Caffe-style weights."
        )


def _remedy(finding: Finding) -> str:
    option = "the scheme" if finding.sited.site.stage is None else "model.backbone.act_cfg"
    return f"Set {option} to the activation that they were trained with."


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {key: tuple(value.shape) for key, value in weights.items()}


def _describe(findings: Sequence[Finding]) -> str:
    kind, names = type(findings[0].sited.layer).__name__, [each.sited.name for each in findings]
    if all(each.sited.site.stage is not None for each in findings):
        names = [each.sited.site.path for each in findings]
    return f"the {kind} {'sites' if len(names) > 1 else 'site'} {abridge(names)}"
