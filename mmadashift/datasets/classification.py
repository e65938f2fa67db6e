"""mmpretrain's data sets of class folders or a list file, with each image checked."""

import re
from pathlib import Path

from mmengine.fileio import join_path
from mmpretrain.datasets import CustomDataset, ImageNet

from ..errors import InputError, abridge, suggest
from .checked import CheckedFiles, Item
from .class_names import both_lists
from .folders import FromFolder
from .image_files import IMAGE_SUFFIXES
from .layouts.class_folders import class_folders, files_by_class, note_on_others, read_class_folders
from .layouts.listing import Listing


class CheckedClassDataset(CheckedFiles, CustomDataset):
    """Hidden files and folders are ignored."""

    def is_valid_file(self, filename: str) -> bool:
        return filename.lower().endswith((*self.extensions, *IMAGE_SUFFIXES))

    def load_data_list(self) -> list[Item]:
        if not self.with_label or (not self.ann_file and "://" in self.img_prefix):
            return super().load_data_list()
        pairs = self._listed() if self.ann_file else self._in_folders()
        return [dict(img_path=join_path(self.img_prefix, f), gt_label=label) for f, label in pairs]

    def _listed(self) -> list[tuple[str, int]]:
        pairs = []
        for line in self.read_list():
            *file, label = line.rsplit(maxsplit=1)
            if not file or not label.isdecimal():
                raise InputError(f"{self.ann_file}: {line!r} is not a path and a class index.")
            if self.CLASSES and int(label) >= len(self.CLASSES):
                raise InputError(
                    f"{self.ann_file}: {line!r} has a class index beyond the data set's "
                    f"{len(self.CLASSES)} classes. Indices start at 0."
                )
            pairs.append((file[0], int(label)))
        return pairs

    def _in_folders(self) -> list[tuple[str, int]]:
        by_class = files_by_class(Listing(Path(self.img_prefix)), "")
        self.folder_to_idx = self._labels_of(list(by_class))
        files = [(f, label) for name, label in self.folder_to_idx.items() for f in by_class[name]]
        self.notes.extend(note_on_others(f for f, _ in files if not self.is_valid_file(f)))
        return [(file, label) for file, label in files if self.is_valid_file(file)]

    def _labels_of(self, folders: list[str]) -> dict[str, int]:
        """By name. Folders that are named otherwise, as ImageNet's are, go by their order."""
        classes = list(self.CLASSES or ())
        if classes and {*folders} <= {*classes}:
            return {name: classes.index(name) for name in folders}
        self._refuse_other_folders(folders)
        if not classes:
            self._metainfo["classes"] = tuple(folders)
        elif len(folders) != len(classes):
            raise InputError(
                f"{self.img_prefix} has {len(folders)} class folders, but the data set has "
                f"{len(classes)} classes.{both_lists(classes, folders)}"
            )
        elif all(name.isdecimal() for name in folders):
            folders = sorted(folders, key=int)
        # Only a code, such as n01440764 or 03_cat, shows that the order was meant.
        elif not all(re.search(r"\d", name) for name in folders) or {*folders} & {*classes}:
            odd = next(name for name in folders if name not in classes)
            raise InputError(
                f"{self.img_prefix} has the folder {odd!r}, which is no class."
                f"{suggest(odd, classes)}{both_lists(classes, folders)}"
            )
        return {name: label for label, name in enumerate(folders)}

    def _refuse_other_folders(self, names: list[str]) -> None:
        """Labels are the folders' positions, so a stray or missing one would shift them."""
        own = Path(self.img_prefix)
        training = own.with_name("train") if own.name in ("val", "test") else own
        trained = class_folders(str(training)) if training.is_dir() else []
        if trained and (odd := sorted(set(names) ^ set(trained))):
            raise InputError(
                f"{own} and {training} must have the same class folders, but only one of them "
                f"has {abridge(odd)}."
            )


class CheckedImageNet(CheckedClassDataset, ImageNet):
    is_published = True


class ClassificationFolder(FromFolder, CheckedClassDataset):
    """A folder of class folders, with or without splits."""

    read_folder = read_class_folders

    def load_data_list(self) -> list[Item]:
        folder, records = self.read_records()
        self.require_known((record.label for record in records), folder)
        labels = {name: label for label, name in enumerate(self.CLASSES)}
        return [
            dict(img_path=str(folder.root / r.image), gt_label=labels[r.label]) for r in records
        ]
