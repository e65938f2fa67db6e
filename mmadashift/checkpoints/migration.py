"""Gives the weights of checkpoint format 1 (0.1.0) the record that later formats have.

Its one backbone was AdaShiftResNet. A site held AdaShift-B, which its keys show, or any of
torch's layers, which nothing shows: so the record leaves those sites open.
"""

import re
from copy import copy
from typing import Any

from torch import Tensor

from ..activations.record import ANY_CURVE, RECORD_KEY, write_record

_FIRST_BLOCK = "layer1.0.conv1.weight"
_B_KEYS = {"shift.out_norm.weight", "shift.out_norm.bias"}
_B_SIGNATURE = "AdaShift(GlobalShift, SigmoidGate)"
_SITE = re.compile(r"(act1|stem\.\d\.activate|layer\d\.\d+\.act\d)\.(.+)")


def migrate(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Add the record to each ResNet of format 1 in a copy of the weights."""
    migrated = copy(weights)
    for prefix in (key.removesuffix(_FIRST_BLOCK) for key in weights if key.endswith(_FIRST_BLOCK)):
        if any(key.startswith(prefix) and key.endswith(RECORD_KEY) for key in weights):
            continue
        sites = dict.fromkeys(_sites_with_b(weights, prefix), _B_SIGNATURE)
        if sites or _has_our_old_blocks(getattr(weights, "_metadata", {})):
            migrated[prefix + RECORD_KEY] = write_record(sites | {ANY_CURVE: ""}, version=1)
    return migrated


def _sites_with_b(weights: dict[str, Tensor], prefix: str) -> list[str]:
    keys: dict[str, set[str]] = {}
    for key in weights:
        if key.startswith(prefix) and (match := _SITE.fullmatch(key, len(prefix))):
            keys.setdefault(match[1], set()).add(match[2])
    return [site for site, names in keys.items() if names == _B_KEYS]


def _has_our_old_blocks(versions: dict[str, Any]) -> bool:
    """Whether torch's list of the saved modules has our blocks. timm's have a drop_block too."""
    site = "layer1.0.act3"
    prefixes = [name.removesuffix(site) for name in versions if name.endswith(site)]
    return any(
        versions.get(prefix.rstrip("."), {}).get("version") == 1
        and f"{prefix}layer1.0.drop_path" in versions
        and f"{prefix}layer1.0.drop_block" not in versions
        for prefix in prefixes
    )
