"""Says where each image and each file of labels of a user's folder went."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..config_parts import SPLITS
from ..errors import abridge
from .layouts.listing import grouped
from .splitting import Splits


def account_for_files(splits: Splits, datasets: Mapping[str, Any]) -> list[str]:
    """Each file counts once, so the parts add up. `datasets` are those that are built, by split."""
    folder, ledger = splits.folder, splits.folder.ledger
    reasons = {
        path: reason
        for dataset in datasets.values()
        for reason, paths in getattr(dataset, "left_out", {}).items()
        for path in paths
    }
    places: dict[str, str] = {}
    dropped: dict[str, str] = {}
    for split, records in splits.records.items():
        for record in records:
            if reasons and (reason := reasons.get(str(folder.root / record.image))):
                dropped[record.image] = reason
                dropped.setdefault(record.label_file, "are those of images that are left out")
            else:
                for file in (record.image, record.label_file):
                    places.setdefault(file, split)
    kinds = (
        ("image files", ledger.images, "have no labels"),
        ("files of labels", ledger.labels, "belong to no image of a split"),
    )
    lines = []
    for kind, files, usual in kinds:
        used = Counter(places[file] for file in files if file in places)
        why = {f: dropped.get(f) or ledger.reasons.get(f, usual) for f in files - places.keys()}
        unused = grouped(sorted(why), why.get)
        parts = [f"{used[split]:,} in {split}" for split in SPLITS if used[split]]
        parts += [f"{len(files) - used.total():,} left out"] * bool(unused)
        lines += [f"The folder has {len(files):,} {kind}: {', '.join(parts)}."] * bool(files)
        lines += [
            f"  {len(own):,} {kind} {reason}: {abridge(own)}." for reason, own in unused.items()
        ]
    return lines
