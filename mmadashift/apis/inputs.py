"""Finds the images and videos that `predict` is given, and names their results."""

import glob
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..datasets.image_files import IMAGE_SUFFIXES
from ..datasets.layouts.listing import Listing
from ..errors import InputError
from ..files import LEDGER
from ..tasks.results.segmentation import LABELS_FILE
from .pictures import DRAWN, OutputNames
from .videos import DRAWN_VIDEO, VIDEO_SUFFIXES

_OUR_ENDINGS = (DRAWN, DRAWN_VIDEO, LABELS_FILE)


class Input(NamedTuple):
    file: Path
    # How the names of its results begin.
    stem: Path

    @property
    def is_video(self) -> bool:
        return self.file.suffix.lower() in VIDEO_SUFFIXES


def find_inputs(names: Sequence[str], out_dir: Path) -> tuple[list[Input], list[InputError]]:
    """Each file once, and an error for each name that gives none. Subfolders are kept."""
    outputs, errors = OutputNames(out_dir), []
    found: dict[Path, tuple[Path, Path]] = {}
    for name in names:
        try:
            for file, relative in _files_named(name):
                found.setdefault(file.absolute(), (file, relative))
        except InputError as error:
            errors.append(error)
        except OSError as error:
            errors.append(InputError(f"Cannot list {name}: {error}"))
    if out_dir.resolve() in {folder.resolve() for folder in {file.parent for file in found}}:
        raise InputError(
            f"{out_dir} holds the input images, and results could overwrite files there. "
            "Choose another --out-dir."
        )
    inputs = [Input(file, outputs.stem_for(file, below.parent)) for file, below in found.values()]
    return inputs, errors


def _files_named(name: str) -> Iterator[tuple[Path, Path]]:
    """Each with its path below the folder that was named."""
    path = Path(name).expanduser()
    if path.is_file():
        yield path, Path(path.name)
        return
    if path.is_dir():
        root, matches = path, [path]
    elif glob.has_magic(name):
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        raise InputError(f"There is no image, video or folder at {name}")
    listed = (file for each in matches for file in _files_at(each))
    if not (files := list(filter(_is_input, listed))):
        verb = "holds" if path.is_dir() else "matches"
        raise InputError(f"{name} {verb} no images and no videos.")
    for file in files:
        below = file.relative_to(root)
        yield file, Path(*(part for part in below.parts if part != ".."))


def _files_at(path: Path) -> list[Path]:
    return sorted(path / file for file in Listing(path).walk("")) if path.is_dir() else [path]


def _is_input(file: Path) -> bool:
    is_earlier_result = file.name.endswith(_OUR_ENDINGS) and file.with_name(LEDGER).exists()
    return file.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES) and not is_earlier_result
