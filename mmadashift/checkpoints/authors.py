"""Translates the ResNets of the AdaShift authors' code (SudongCAI/AdaShift) into ours."""

import re
from collections.abc import Iterable
from typing import Any

from ..activations.record import Weights
from ..errors import InputError

CONVERT = "Run `mmadashift convert IN.pth OUT.pth`, and use OUT.pth."
_DEPTHS = {
    (1, 1, 1, 1): 14,
    (2, 2, 2, 2): 26,
    (3, 4, 6, 3): 50,
    (3, 4, 23, 3): 101,
    (3, 8, 36, 3): 152,
}
# A key that tells each scheme from those after it.
_SCHEMES: dict[str, Any] = {
    "act1.normq.weight": "adashift-hyb",
    "layer1.0.mixer.q.weight": dict(scheme="adashift-ma-n3", released=True),
    "act1.q.weight": "adashift-ma",
    "act1.norm.weight": "adashift-b",
}
_LAYER_PARTS = {
    "norm": "out_norm",
    "rect": "out_norm",
    "rect.1": "out_norm",
    "rect.0": "projection",
    "proj": "projection",
    **{f"{prefix}{role}": f"{role}_norm" for prefix in ("", "norm") for role in "qkv"},
}
_LAYER_KEY = re.compile(r"((?:layer\d\.\d+\.)?)(act[123]|mixer)\.(?:(.+)\.)?(\w+)")


def refuse_unconverted(keys: Iterable[str]) -> None:
    if _SCHEMES.keys() & keys:
        raise InputError(f"It was trained with the AdaShift authors' code. {CONVERT}")


def describe_backbone(weights: Weights) -> dict[str, Any]:
    """The options of the AdaShiftResNet that these weights are for."""
    if not _SCHEMES.keys() & weights or "act1.bound" in weights:
        raise InputError("It is not an AdaShift-B, MA, N3 or Hyb ResNet of the authors' code.")
    blocks = tuple(
        sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv3\.weight", key)) for key in weights)
        for stage in (1, 2, 3, 4)
    )
    if blocks not in _DEPTHS:
        raise InputError(f"Its stages have {blocks} bottleneck blocks, which is no ResNet of ours.")
    return dict(
        depth=_DEPTHS[blocks],
        act_cfg=next(scheme for key, scheme in _SCHEMES.items() if key in weights),
        in_channels=weights["conv1.weight"].shape[1],
        stem_channels=weights["conv1.weight"].shape[0],
        base_channels=weights["layer1.0.conv1.weight"].shape[0],
    )


def classifier_key(key: str) -> str:
    if key.startswith("fc."):
        return f"head.{key}"
    if match := _LAYER_KEY.fullmatch(key):
        block, site, part, name = match.groups()
        inner = f"{_LAYER_PARTS.get(part, part)}.{name}" if part else f"pre_{name}"
        key = f"{block}{site.replace('mixer', 'act3')}.shift.{inner}"
    return f"backbone.{key}"
