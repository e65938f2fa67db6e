"""Says which activations a set of weights was trained with.

Many share their parameters' names, or have none. The record is a tensor among the weights, so
that it survives whatever they do: another prefix, safetensors, a file without metadata.
Our backbones have one record for all their sites. A swapped layer has its own.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InputError

FORMAT_VERSION = 3
RECORD_KEY = "activation_record"
# A layer's name in its own record.
ITSELF = ""


class Record(NamedTuple):
    format: int
    sites: dict[str, str]

    @property
    def is_complete(self) -> bool:
        """Whether each site that it leaves out is stock. A migrated record cannot tell."""
        return self.format > 1

    @property
    def promises_sharpness(self) -> bool:
        return self.format > 2


def write_record(signatures: Mapping[str, str], version: int = FORMAT_VERSION) -> Tensor:
    """Encode the signature of each site that is not stock."""
    text = json.dumps(dict(format=version, sites=signatures))
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def read_record(weights: Mapping[str, Tensor], prefix: str = "") -> Record | None:
    if prefix + RECORD_KEY not in weights:
        return None
    try:
        # Tools that halve or average checkpoints turn every tensor into floats.
        content = json.loads(bytes(weights[prefix + RECORD_KEY].float().round().int().tolist()))
        record = Record(content["format"], content["sites"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"Its {prefix}{RECORD_KEY} is damaged ({error}).") from error
    require_known_format(record.format, "It")
    return record


def recorded_owners(weights: Mapping[str, Tensor]) -> list[str]:
    """The names of the backbones and layers that have a complete record."""
    return [
        owner
        for owner, dot, name in (key.rpartition(".") for key in weights)
        if name == RECORD_KEY
        and (record := read_record(weights, owner + dot))
        and record.is_complete
    ]


def require_known_format(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{subject} has checkpoint format {version}, and this mmadashift reads up to "
            f"{FORMAT_VERSION}. Upgrade mmadashift."
        )
