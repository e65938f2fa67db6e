"""The base of data sets that find the layout of their folder."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from ..errors import InputError, suggest
from .checked import CheckedFiles
from .class_names import both_lists
from .fingerprints import ImageFiles
from .layouts.records import Folder, ImageRecord
from .splitting import Splits, settle_splits


class FromFolder(CheckedFiles):
    """A subclass names its reader, and turns records into its library's items.

    Args:
        data_root: The folder, or a YOLO data set's YAML file.
        split: "train", "val" or "test".
        held_out: The checkpoint of the run whose split holds, or its list of validation images.
        only_scores: Whether that checkpoint is scored, and not trained on.
    """

    read_folder: ClassVar[Callable[[str], Folder]]
    # Set when the data has been read.
    splits: Splits

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        held_out: str | None = None,
        only_scores: bool = False,
        **options: Any,
    ) -> None:
        self.folder_root, self.folder_split = data_root, split
        self.held_out, self.only_scores = held_out, only_scores
        super().__init__(data_root=data_root, **options)

    def read_records(self) -> tuple[Folder, list[ImageRecord]]:
        folder = type(self).read_folder(self.folder_root)
        self.splits = settle_splits(folder, self.held_out, self.only_scores)
        self._metainfo.setdefault("classes", folder.classes)
        self.notes.extend(folder.ledger.notes)
        if self.splits.note and self.folder_split != "test":
            self.notes.append(self.splits.note)
        # Without a checkpoint that knows better, the folder's own training images count.
        if self.trained is None and self.only_scores:
            trained = self.splits.records.get("train", ())
            self.trained = ImageFiles([str(folder.root / each.image) for each in trained])
        return folder, self.splits.of(self.folder_split)

    def require_known(self, names: Iterable[str], folder: Folder) -> None:
        """Raise if the labels have a class that the model lacks."""
        classes, names = self._metainfo["classes"], list(dict.fromkeys(names))
        if unknown := [name for name in names if name not in classes]:
            raise InputError(
                f"The {self.folder_split} split of {folder.root} has the class {unknown[0]!r}, "
                f"which the model lacks.{suggest(unknown[0], classes)}{both_lists(classes, names)}"
            )
