"""Keeps what a trained head knows of the classes that a new model has too."""

import logging
import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..activations.record import Weights
from ..errors import abridge

# The last layers of the libraries' heads. Where the numbers of classes differ, shapes tell too.
_CLASS_LAYER = re.compile(
    r"(_cls(\.\d)?|fc_reg|conv_seg|conv_logits|cls_branches\.\d|^head\.(fc|layers\.head))\.\w+$"
)

logger = logging.getLogger("mmadashift")


def keep_known_classes(
    model: nn.Module, weights: Weights, trained: Sequence[str], wanted: Sequence[str]
) -> None:
    """Reorder the heads' rows in `weights` by class name. Other classes get the model's own."""
    places = _places(trained, wanted)
    if not places or list(trained) == list(wanted):
        return
    own, has_kept = model.state_dict(), False
    for key in (key for key in own if key in weights and not key.startswith(("backbone.", "rpn_"))):
        old, new = weights[key], own[key]
        is_for_classes = _CLASS_LAYER.search(key) and "reg" not in key.replace("fc_reg", "")
        if (
            old.ndim
            and old.shape[1:] == new.shape[1:]
            and (is_for_classes or old.shape != new.shape)
        ):
            rows = _merged(old, new, len(trained), len(wanted), places, "reg" in key)
            if rows is not None:
                weights[key], has_kept = rows, True
    if has_kept:
        names = abridge([wanted[label] for label in places], 10)
        logger.info(f"The head keeps what it has learnt of {len(places)} classes: {names}.")


def _places(trained: Sequence[str], wanted: Sequence[str]) -> dict[int, int]:
    """For each wanted class that has one namesake among the trained ones, that one's label."""
    labels: dict[str, set[int]] = {}
    for label, name in enumerate(trained):
        # ImageNet lists several names for a class.
        for each in (name, *name.split(",")):
            labels.setdefault(_plain(each), set()).add(label)
    found = (labels.get(_plain(name), set()) for name in wanted)
    return {label: min(each) for label, each in enumerate(found) if len(each) == 1}


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _merged(
    old: Tensor, new: Tensor, before: int, now: int, places: dict[int, int], is_class_major: bool
) -> Tensor | None:
    """`new` with rows of `old`. None unless both have the same number of rows for each class."""
    for background in (0, 1):
        repeats = len(new) // (now + background)
        if (len(old), len(new)) == (repeats * (before + background), repeats * (now + background)):
            # Anchors repeat all the classes, and a class has its box's four rows together.
            axis, sizes = (0, (-1, repeats)) if is_class_major else (1, (repeats, -1))
            pairs = torch.tensor([*places.items(), *([(now, before)] if background else [])])
            rows = old.unflatten(0, sizes).index_select(axis, pairs[:, 1].to(old.device))
            merged = new.unflatten(0, sizes).index_copy(
                axis, pairs[:, 0].to(new.device), rows.to(new)
            )
            return merged.flatten(0, 1)
    return None
