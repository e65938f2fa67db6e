"""What a checkpoint knows of the images that its run trained on and held out."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..checkpoints.reading import read_checkpoint
from ..errors import InputError
from ..version import release_of
from .fingerprints import ImagePrints
from .text_files import read_lines

# In a work folder: the images that were held out, where the data had no validation split.
HELD_OUT_FILE = "validation_split.txt"


class EarlierRun(NamedTuple):
    trained: ImagePrints
    # These two are empty if the data had a validation split.
    held_out: ImagePrints
    held_out_names: frozenset[str]
    # Whether it is of a release up to 0.4.0, which kept no fingerprints.
    is_old: bool = False
    # Whether it began under such a release, whose validation kept copies of training images.
    keeps_copies: bool = False


def earlier_run(source: str) -> EarlierRun:
    """`source` is a checkpoint, or a list of the images that were held out."""
    is_list = source.lower().endswith(".txt")
    names_file = Path(source) if is_list else Path(source).expanduser().with_name(HELD_OUT_FILE)
    names = frozenset(read_lines(names_file) if is_list or names_file.is_file() else ())
    local = Path(source).expanduser()
    ours = {} if is_list else _our_meta(source, local.is_file() and local.stat().st_mtime_ns)
    split = ours.get("split", {})
    try:
        trained, held_out = (ImagePrints(split.get(key, "")) for key in ("trained", "held_out"))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{source} has a damaged record of its training images.") from error
    is_old = is_list or (not split and release_of(str(ours.get("version", "9"))) < (0, 5))
    return EarlierRun(trained, held_out, names, is_old, is_old or bool(split.get("keeps_copies")))


@lru_cache(maxsize=1)
def _our_meta(source: str, stamp: Any) -> dict[str, Any]:
    """Each data set and metric asks for it."""
    return read_checkpoint(source)["meta"].get("mmadashift", {})
