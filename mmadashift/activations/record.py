"""Says which activation a set of weights was trained with at each site.

Many share their parameters' names, or have none. Each layer's record is a tensor among the
weights, so that it survives another prefix, safetensors and a file without metadata.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError

FORMAT_VERSION = 4
RECORD_KEY = "activation_record"
# The first values of the weight before the layer. They show whether that weight was replaced.
SAMPLE_KEY = "weight_sample"
# Takes a record's place once the loading rule has dealt with its site.
SETTLED = torch.empty(0, device="cpu")
# Stands for any layer without parameters, which format 1 cannot tell apart.
ANY_CURVE = "*"

Weights = dict[str, Tensor]


class Record(NamedTuple):
    """What a checkpoint says of one site. Formats 1 to 3 have the first two fields alone."""

    format: int
    signature: str
    # The key of the weight before the layer.
    source: str | None = None
    # For `restore`: the layer's name as it was installed, its config, and the model's input.
    path: str | None = None
    layer: dict[str, Any] | None = None
    inputs: Any = None


def write_record(sites: Mapping[str, str], version: int = FORMAT_VERSION, **details: Any) -> Tensor:
    """Encode the signatures of some sites. A layer calls itself "" in its own record."""
    text = json.dumps(dict(format=version, sites=sites, **details))
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8).clone()


def read_records(weights: Mapping[str, Tensor]) -> dict[str, Record]:
    """Each site's record, by the site's name. Before format 4 a backbone had one for all."""
    records = {}
    for key, value in weights.items():
        owner, dot, name = key.rpartition(".")
        if name != RECORD_KEY or value is SETTLED:
            continue
        try:
            # Tools that halve or average checkpoints turn every tensor into floats.
            content = json.loads(bytes(value.float().round().int().tolist()))
            require_known_format(content["format"], "It")
            source = content.get("source") and resolve(owner, content["source"])
            details = source, content.get("path"), content.get("layer"), content.get("inputs")
            for site, signature in content["sites"].items():
                record = Record(content["format"], signature, *details)
                records[owner + dot + site if site else owner] = record
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"Its {key} is damaged ({error}).") from error
    return records


def take_record(layer: nn.Module, weights: Weights, prefix: str, *_: Any) -> None:
    """Remove a layer's record from the weights that it is about to load, and check it."""
    weights.pop(prefix + SAMPLE_KEY, None)
    if prefix + RECORD_KEY not in weights:
        return
    for record in read_records({RECORD_KEY: weights.pop(prefix + RECORD_KEY)}).values():
        if record.signature != signature_of(layer):
            raise InputError(
                f"The checkpoint has {record.signature} at {prefix[:-1]}, but the model has "
                f"{signature_of(layer)}. Choose the activation that it was trained with."
            )


def signature_of(layer: nn.Module) -> str:
    """The name of the function that any activation computes."""
    return getattr(layer, "signature", type(layer).__name__)


def relative(name: str, other: str) -> str:
    """The way from one name in a model to another. Each leading dot goes up a level."""
    here, there = name.split("."), other.split(".")
    while here and there and here[0] == there[0]:
        del here[0], there[0]
    return "." * len(here) + ".".join(there)


def resolve(name: str, way: str) -> str | None:
    """Follow a `relative` way from a name. None if it leads out of the model."""
    here, down = name.split(".") if name else [], way.lstrip(".")
    kept = len(here) - (len(way) - len(down))
    return None if kept < 0 else ".".join(filter(None, [*here[:kept], down]))


def without_prefix(weights: Weights, prefix: str) -> Weights:
    """Select the weights under `prefix`, and strip it."""
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


def with_prefix(weights: Weights, prefix: str) -> Weights:
    return {prefix + key: value for key, value in weights.items()}


def require_known_format(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{subject} has checkpoint format {version}, and this mmadashift reads up to "
            f"{FORMAT_VERSION}. Upgrade mmadashift."
        )
