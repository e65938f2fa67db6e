"""Finds the file that names a folder's classes."""

import posixpath
import re

from ...errors import InputError, abridge
from ..class_names import LabelMap, read_label_map
from .listing import Listing, stem_path

_NAMES = r"_?(classes|class_?(names|dict|list|map)|labels|label_?(map|colors|names)|id2label)"


def label_map_in(listing: Listing) -> LabelMap | None:
    files = listing.ending(".txt", ".csv", ".json", ".names")
    named = (
        f for f in files if re.fullmatch(_NAMES, posixpath.basename(stem_path(f)), re.IGNORECASE)
    )
    maps = [read_label_map(listing.root / file) for file in named]
    if len({tuple(each.names.values()) for each in maps}) > 1:
        sources = abridge([each.source for each in maps])
        raise InputError(f"The class lists {sources} differ. Keep one.")
    return max(maps, key=lambda each: each.has_colours, default=None)
