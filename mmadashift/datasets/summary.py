"""The layout, splits and counts of a run's data, as text."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from prettytable import PrettyTable

from ..errors import abridge
from .accounts import account_for_files

_MOST_ROWS = 100


def members(dataset: Any) -> list[Any]:
    """The data sets inside any repeating or joining wrappers."""
    inner = [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", None)
    return [each for member in inner for each in members(member)] if inner else [dataset]


def summarise_data(
    datasets: Mapping[str, Any], counts: Mapping[str, Counter[int] | None], unit: str
) -> str:
    """Both mappings go by split. The counts are by label, or None where they are not known."""
    parts = {split: members(dataset) for split, dataset in datasets.items()}
    first = next(iter(parts.values()))[0]
    splits = getattr(first, "splits", None)
    layout = splits.folder.layout if splits else type(first).__name__.removeprefix("Checked")
    place = getattr(first, "data_root", None)
    sizes = (f"{split} {sum(map(len, each)):,}" for split, each in parts.items())
    lines = [f"Data: {layout}" + f", in {place}" * bool(place), f"Images: {', '.join(sizes)}"]

    if splits:
        lines += account_for_files(splits, {split: each[0] for split, each in parts.items()})
    else:
        lines += [
            f"{split}: {len(paths):,} images {reason}, and are left out: {abridge(paths)}."
            for split, own in parts.items()
            for each in own
            for reason, paths in getattr(each, "left_out", {}).items()
        ]
    notes = {
        s: [n for part in each for n in getattr(part, "notes", ())] for s, each in parts.items()
    }
    for split, own in notes.items():
        for text in own:
            is_general = all(text in each for each in notes.values())
            lines.append(text if is_general else f"{split}: {text}")
    known = {split: each for split, each in counts.items() if each is not None}
    classes = getattr(first, "metainfo", {}).get("classes") or ()
    if known and classes:
        table = PrettyTable(["Class", *(f"{split} {unit}" for split in known)], align="r")
        table.align["Class"] = "l"
        for label, name in enumerate(classes[:_MOST_ROWS]):
            table.add_row([name, *(f"{each[label]:,}" for each in known.values())])
        lines.append(str(table))
        lines += [f"The table has {_MOST_ROWS} of {len(classes):,} classes."] * (
            len(classes) > _MOST_ROWS
        )
    return "\n".join(dict.fromkeys(lines))
