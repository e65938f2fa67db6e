"""mmseg's data set of images and masks, with each pair checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.fileio import join_path, list_dir_or_file
from mmseg.datasets import BaseSegDataset

from ..errors import InputError
from .checked import CheckedFiles, Item, share_of_rank
from .image_files import IMAGE_SUFFIXES, is_hidden, opened

# Decoding is slow. The other masks are checked as they are used.
_MAX_DECODED_MASKS = 3000


class CheckedSegDataset(CheckedFiles, BaseSegDataset):
    """Suffixes match in upper and lower case."""

    def load_data_list(self) -> list[Item]:
        suffixes = dict(img_path=self.img_suffix, seg_map_path=self.seg_map_suffix)
        folders = {key: self.data_prefix[key] for key in suffixes if key in self.data_prefix}
        found = {key: self._files(folders[key], suffixes[key]) for key in folders}
        if self.ann_file and not Path(self.ann_file).is_dir():
            names = self.read_list()
        else:
            names = sorted(found["img_path"], key=found["img_path"].__getitem__)
            self._refuse_other_formats(found)
        shared = dict(label_map=self.label_map, reduce_zero_label=self.reduce_zero_label)
        return [
            {
                key: join_path(folder, found[key].get(name, name + suffixes[key]))
                for key, folder in folders.items()
            }
            | dict(shared, seg_fields=[])
            for name in names
        ]

    def check_items(self, items: Sequence[Item]) -> None:
        super().check_items(items)
        for item in share_of_rank(items, _MAX_DECODED_MASKS, "Checking masks"):
            self._check_mask_values(item)

    def check_item(self, item: Item, *, decode: bool) -> None:
        super().check_item(item, decode=decode)
        if decode:
            self._check_mask_values(item)

    def annotated_size(self, item: Item) -> tuple[Any, str]:
        path = item.get("seg_map_path")
        if not path:
            return None, ""
        with opened(path) as mask:
            if len(mask.getbands()) > 1:
                raise InputError(
                    f"{path} is an {mask.mode} image. A mask has one class index per pixel: "
                    "save it as a grey or palette PNG."
                )
            return mask.size, path

    def prepare_data(self, index: int) -> Any:
        packed = super().prepare_data(index)
        truth = getattr(packed and packed.get("data_samples"), "gt_sem_seg", None)
        classes = len(self._metainfo.get("classes") or ())
        if (
            truth
            and classes
            and ((truth.data >= classes) & (truth.data != self.ignore_index)).any()
        ):
            self._check_mask_values(self.get_data_info(index))
        return packed

    def _check_mask_values(self, item: Item) -> None:
        classes = self.label_map or self._metainfo.get("classes")
        if not classes or not item.get("seg_map_path"):
            return
        with opened(item["seg_map_path"]) as mask:
            values = np.asarray(mask)
        limit = len(classes) + self.reduce_zero_label
        beyond = values[(values >= limit) & (values != self.ignore_index)]
        if beyond.size:
            raise InputError(
                f"{item['seg_map_path']} holds the value {beyond.max()}. Masks must hold class "
                f"indices below {limit}, or {self.ignore_index} for ignored pixels."
            )

    def _files(self, folder: str, suffix: str | tuple[str, ...]) -> dict[str, str]:
        """From each name to its file. Of two that differ in case alone, the exact suffix wins."""
        files: dict[str, str] = {}
        for file in list_dir_or_file(folder, False, recursive=True, backend_args=self.backend_args):
            for end in [suffix] if isinstance(suffix, str) else suffix:
                name = file[: len(file) - len(end)]
                is_match = file.lower().endswith(end.lower()) and not is_hidden(file)
                if is_match and (name not in files or file.endswith(end)):
                    files[name] = file
        return files

    def _refuse_other_formats(self, found: dict[str, dict[str, str]]) -> None:
        """An image of another format that has a mask would be left out without a word."""
        folder, masks = self.data_prefix["img_path"], found.get("seg_map_path", {})
        for name, file in self._files(folder, IMAGE_SUFFIXES).items():
            if name in masks and name not in found["img_path"]:
                raise InputError(
                    f"{join_path(folder, file)} has a mask, but the data set reads "
                    f"{self.img_suffix} images. Convert it, or set the data set's img_suffix."
                )
