"""mmseg's data set of images and masks, with each pair checked."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.fileio import join_path, list_dir_or_file
from mmseg.datasets import BaseSegDataset, LoadAnnotations

from ..config_parts import dicts_in, type_name
from ..errors import InputError
from ..progress import progress
from .checked import CheckedFiles, Item
from .class_names import LabelMap
from .folders import FromFolder
from .image_files import IMAGE_SUFFIXES, is_hidden, opened
from .layouts.mask_pairs import read_mask_pairs
from .masks import MaskCode, count_values, decide_code, ignore_index_for, read_labels

# Decoding is slow. The other masks are checked as they are used.
_MAX_DECODED_MASKS = 3000


class _LoadMask(LoadAnnotations):
    """mmseg's own keeps 8 bits of each value, and takes it for the class."""

    def _load_seg_map(self, results: Item) -> None:
        if "mask_code" not in results:
            super()._load_seg_map(results)
            return
        results["gt_seg_map"] = read_labels(results["seg_map_path"], *results.pop("mask_code"))
        results["seg_fields"].append("gt_seg_map")


class CheckedSegDataset(CheckedFiles, BaseSegDataset):
    """Suffixes match in upper and lower case."""

    ignore_index: int
    _mask_code: tuple[dict[int, int], bool] | None = None
    # By class, in the masks that were decoded.
    pixel_counts: Counter[int] | None = None

    def __init__(self, *args: Any, **options: Any) -> None:
        steps = copy.deepcopy(list(options.pop("pipeline", ())))
        for _, step in dicts_in(steps):
            if type_name(step) == "LoadAnnotations":
                step["type"] = _LoadMask
        super().__init__(*args, pipeline=steps, **options)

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
        classes = self._metainfo.get("classes")
        if not classes or not items[0].get("seg_map_path"):
            return
        # Not a share for each rank, since all must come to the same reading.
        sample = items[:: math.ceil(len(items) / _MAX_DECODED_MASKS)]
        paths = progress([item["seg_map_path"] for item in sample], "Checking masks")
        found = {path: count_values(path, by_colour=False) for path in paths}
        stored = self.METAINFO["classes"] if self.label_map else classes
        names = dict(enumerate(stored, start=self.reduce_zero_label))
        if self.reduce_zero_label:
            names[0] = ""
        if self.ignore_index not in (*names, 255):
            names[self.ignore_index] = ""
        code = decide_code(found, LabelMap("the config", names), by_colour=False)
        self.use_code(code, found)

    def use_code(self, code: MaskCode, found: dict[str, Counter[int]]) -> None:
        """`found` has the values of each mask, by its path."""
        if self.ignore_index == 255:
            self.ignore_index = ignore_index_for(len(self._metainfo["classes"]))
        labels = code.labels(self._metainfo["classes"], self.ignore_index)
        self._mask_code = labels, code.by_colour
        self._values_by_mask = found
        if code.names.get(255) and len(code.classes) == 2:
            self.notes.append(f"The masks have 0 and 255, so 255 is the class {code.names[255]!r}.")

    def filter_data(self) -> list[Item]:
        items = super().filter_data()
        if self._mask_code:
            self.pixel_counts, found = Counter(), self._values_by_mask
            del self._values_by_mask
            for item in items:
                for value, count in found.get(item["seg_map_path"], {}).items():
                    self.pixel_counts[self._mask_code[0][value]] += count
            del self.pixel_counts[self.ignore_index]
        return items

    def get_data_info(self, index: int) -> Item:
        item = super().get_data_info(index)
        return item | dict(mask_code=self._mask_code) if self._mask_code else item

    def annotated_size(self, item: Item) -> tuple[Any, str]:
        path = item.get("seg_map_path")
        if not path:
            return None, ""
        with opened(path) as mask:
            return mask.size, path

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


class SegmentationFolder(FromFolder, CheckedSegDataset):
    """A folder of images and masks, paired by their stems."""

    read_folder = read_mask_pairs

    def load_data_list(self) -> list[Item]:
        folder, records = self.read_records()
        if code := folder.mask_code:
            classes = self._metainfo["classes"]
            if not code.is_named and {*classes}.isdisjoint(code.classes):
                found = {folder.root / r.label_file: r.pixels for r in folder.records}
                code = decide_code(
                    found, LabelMap("the config", dict(enumerate(classes))), code.by_colour
                )
            values = sorted({value for record in records for value in record.pixels})
            self.require_known(filter(None, map(code.names.get, values)), folder)
            self.use_code(code, {str(folder.root / r.label_file): r.pixels for r in records})
        self._metainfo["palette"] = self._update_palette()
        shared = dict(label_map=None, reduce_zero_label=False)
        return [
            dict(
                shared,
                img_path=str(folder.root / r.image),
                seg_map_path=str(folder.root / r.label_file),
                seg_fields=[],
            )
            for r in records
        ]

    def check_items(self, items: Sequence[Item]) -> None:
        """Every mask has been read."""
        CheckedFiles.check_items(self, items)
