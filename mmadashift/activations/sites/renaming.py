"""Finds a checkpoint's layers in a model that has other names for them.

Our ResNet, torchvision's and timm's name a site `act3`, `relu.calls.1` or `act2`. The weight
before it has one name in all three, so that identifies it.
"""

import re
from collections.abc import Mapping, Sequence

from ..record import ANY_CURVE, RECORD_KEY, Record, Weights, read_records, without_prefix
from .site import Sited

_RESNET_SITE = re.compile(
    r"((?:backbone\.)?|(?:.+\.)?layer\d+\.\d+\.)(?:act([123])|relu(?:\.calls\.([012]))?)"
)


def records_with_sources(weights: Weights) -> dict[str, Record]:
    """Read the records. Formats 1 to 3 name no source, but in a ResNet the site's name tells."""
    records = read_records(weights)
    for name, record in records.items():
        if record.source is None and (match := _RESNET_SITE.fullmatch(name)):
            number = int(match[2] or int(match[3] or 0) + 1)
            # A basic block has two convolutions, and our name for its last site is act3.
            keys = (f"{match[1]}conv{each}.weight" for each in (number, number - 1))
            records[name] = record._replace(source=next((k for k in keys if k in weights), None))
    return records


def recorded_names(sites: Sequence[Sited], records: Mapping[str, Record]) -> dict[str, str]:
    """The checkpoint's name for each site at which it records a layer."""
    names = {}
    for each in sites:
        former = each.find(each.site.former_path) or ""
        if former in records and records[former].format < 4:
            names[each.name] = former
        elif each.name in records:
            names[each.name] = each.name
    # Under two names for one site, as after `update`, the later one holds.
    for name in [name for name in records if name not in names.values()]:
        fitting = [each.name for each in sites if each.source == (records[name].source or "")]
        if len(fitting) == 1 and not name.endswith(ANY_CURVE):
            names[fitting[0]] = name
    return names


def rename_layers(weights: Weights, names: Mapping[str, str]) -> None:
    """Move each layer's entries from the checkpoint's name to its site's name."""
    moved = {new: without_prefix(weights, f"{old}.") for new, old in names.items() if new != old}
    stale = tuple(f"{name}." for new in moved for name in (new, names[new]))
    staying = tuple(f"{new}." for new, old in names.items() if new == old)
    for key in [key for key in weights if key.startswith(stale) and not key.startswith(staying)]:
        del weights[key]
    for name, entries in moved.items():
        weights |= {f"{name}.{key}": value for key, value in entries.items() if key != RECORD_KEY}
