"""mmpretrain's data sets of class folders or a list file, with each image checked."""

from pathlib import Path

from mmengine.fileio import join_path, list_dir_or_file
from mmpretrain.datasets import CustomDataset, ImageNet

from ..errors import InputError, abridge
from .checked import CheckedFiles, Item
from .image_files import is_hidden


class CheckedClassDataset(CheckedFiles, CustomDataset):
    """Hidden files and folders are ignored."""

    def load_data_list(self) -> list[Item]:
        if not self.with_label:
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
        names = _class_folders(self.img_prefix)
        self._refuse_other_folders(names)
        if not self.CLASSES:
            self._metainfo["classes"] = tuple(names)
        elif len(names) != len(self.CLASSES):
            raise InputError(
                f"{self.img_prefix} has {len(names)} class folders, but the data set has "
                f"{len(self.CLASSES)} classes. Set its metainfo.classes and the head's num_classes."
            )
        self.folder_to_idx = {name: label for label, name in enumerate(names)}
        return [
            (join_path(name, file), label)
            for name, label in self.folder_to_idx.items()
            for file in sorted(
                list_dir_or_file(join_path(self.img_prefix, name), False, recursive=True)
            )
            if self.is_valid_file(file) and not is_hidden(file)
        ]

    def _refuse_other_folders(self, names: list[str]) -> None:
        """Labels are the folders' positions, so a stray or missing one would shift them."""
        own = Path(self.img_prefix)
        training = own.with_name("train") if own.name in ("val", "test") else own
        trained = _class_folders(str(training)) if training.is_dir() else []
        if trained and (odd := sorted(set(names) ^ set(trained))):
            raise InputError(
                f"{own} and {training} must have the same class folders, but only one of them "
                f"has {abridge(odd)}."
            )


class CheckedImageNet(CheckedClassDataset, ImageNet):
    pass


def _class_folders(parent: str) -> list[str]:
    return sorted(name for name in list_dir_or_file(parent, list_file=False) if not is_hidden(name))
