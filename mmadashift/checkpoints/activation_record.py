"""Says which activations a backbone's weights were trained with.

Many share their parameters' names, or have none. The record is a tensor among the weights, so
that it survives whatever they do: another prefix, safetensors, a file without metadata.
"""

import json
from collections.abc import Mapping

import torch
from torch import Tensor

from ..errors import InputError
from .reading import FORMAT_VERSION, Weights, require_known_format

RECORD_KEY = "activation_record"


def write_record(signatures: Mapping[str, str]) -> Tensor:
    """Encode the signature of each site that is not stock."""
    text = json.dumps(dict(format=FORMAT_VERSION, sites=signatures))
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def read_record(weights: Weights) -> dict[str, str] | None:
    """Return the signatures in a backbone's weights, or None if they have no record."""
    if RECORD_KEY not in weights:
        return None
    try:
        # Tools that halve or average checkpoints turn every tensor into floats.
        record = json.loads(bytes(weights[RECORD_KEY].float().round().int().tolist()))
        version, signatures = record["format"], record["sites"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"Its {RECORD_KEY} is damaged ({error}).") from error
    require_known_format(version, "It")
    return signatures


def is_format_1(weights: Weights) -> bool:
    """Whether a state dict, with torch's metadata, has an AdaShiftResNet from before the record."""
    modules = getattr(weights, "_metadata", {})
    site = "layer1.0.act3"
    backbones = [name.removesuffix(site).rstrip(".") for name in modules if name.endswith(site)]
    return any(modules.get(name, {}).get("version") == 1 for name in backbones)
