"""The base of data sets that find the layout of their folder."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from ..errors import InputError, suggest
from .checked import CheckedFiles
from .class_names import both_lists
from .layouts.records import Folder, ImageRecord

# In a work folder: the images that were held out, where the data had no validation split.
HELD_OUT_FILE = "validation_split.txt"


class FromFolder(CheckedFiles):
    """A subclass names its reader, and turns records into its library's items.

    Args:
        data_root: The folder.
        split: "train", "val" or "test".
        held_out: An earlier run's file of validation images, for a folder without that split.
    """

    read_folder: ClassVar[Callable[[str], Folder]]

    def __init__(
        self, data_root: str, split: str = "train", held_out: str | None = None, **options: Any
    ) -> None:
        self.folder_root, self.folder_split, self.held_out = data_root, split, held_out
        # Set when the data has been read.
        self.layout = ""
        self.held_out_images: list[str] = []
        super().__init__(data_root=data_root, **options)

    def read_records(self) -> tuple[Folder, list[ImageRecord]]:
        folder = type(self).read_folder(self.folder_root)
        records = folder.select(self.folder_split, self.held_out)
        self._metainfo.setdefault("classes", folder.classes)
        self.layout = folder.layout
        self.notes.extend(folder.notes)
        if not folder.has_validation:
            held_out = folder.select("val", self.held_out)
            self.held_out_images = [record.image.as_posix() for record in held_out]
            self.notes.append(
                f"The data has no validation split, so {len(held_out):,} images are held out by a "
                f"fixed rule. Training lists them in its work folder, in {HELD_OUT_FILE}."
            )
        return folder, records

    def require_known(self, names: Iterable[str], folder: Folder) -> None:
        """Raise if the labels have a class that the model lacks."""
        classes, names = self._metainfo["classes"], list(dict.fromkeys(names))
        if unknown := [name for name in names if name not in classes]:
            raise InputError(
                f"The {self.folder_split} split of {folder.root} has the class {unknown[0]!r}, "
                "which "
                f"the model lacks.{suggest(unknown[0], classes)}{both_lists(classes, names)}"
            )
