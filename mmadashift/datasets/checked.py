"""The base of data sets that check their files before training, and name one that fails later."""

import copy
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset
from mmengine.dist import get_dist_info

from ..config_parts import dicts_in
from ..errors import InputError, abridge
from ..progress import progress
from .decoding import LoadImageAsViewed, is_usual_loader, range_in, refuse_flat
from .fingerprints import ImageSet
from .image_files import displayed_size
from .text_files import read_lines

Item = dict[str, Any]

# All of COCO's training images, and an even sample of a larger set.
_MAX_HEADERS = 120_000
_SHORTEST_SIDE = 2
# The numbers of classes and of validation images: CIFAR, Pascal VOC, COCO and ImageNet.
_PUBLISHED_SIZES = {
    *((classes, 10_000) for classes in (10, 100)),
    *((20, images) for images in (2510, 4952, 5823)),
    (21, 1449),
    (80, 5000),
    (1000, 50_000),
}


class CheckedFiles(BaseDataset):
    """Decodes its images as a viewer does, and leaves out those that are identical to `trained`."""

    # Whether it is a benchmark, whose splits stay as they were published.
    is_published = False
    _indices: int | Sequence[int] | None

    def __init__(self, *args: Any, trained: ImageSet | None = None, **options: Any) -> None:
        steps = copy.deepcopy(list(options.pop("pipeline", ())))
        for _, step in dicts_in(steps):
            if is_usual_loader(step):
                step["type"] = LoadImageAsViewed
        self.trained = trained
        self.local_images: list[str] = []
        # The paths of the images that were read and then left out, by the reason.
        self.left_out: dict[str, list[str]] = {}
        super().__init__(*args, pipeline=steps, **options)

    def __getstate__(self) -> dict[str, Any]:
        """A loader's workers need the items alone."""
        return vars(self) | dict(trained=None, local_images=[], splits=None)

    @cached_property
    def notes(self) -> list[str]:
        """What was left out or assumed, for the summary of the data."""
        return []

    def filter_data(self) -> list[Item]:
        items = super().filter_data()
        if len(items) < len(self.data_list):
            kept = set(map(id, items))
            paths = [str(each.get("img_path")) for each in self.data_list if id(each) not in kept]
            self.left_out["are empty or small, by filter_cfg"] = paths
        if not items:
            filtered = " that passes its filter_cfg" if self.data_list else ""
            source = self.ann_file or self.data_prefix.get("img_path") or self.data_root
            raise InputError(f"{source} has no image{filtered}.")
        used = _subset(items, self._indices)
        local = [item for item in used if "://" not in item.get("img_path", "://")]
        if local and not getattr(self, "backend_args", None):
            self.check_items(local)
            self.local_images = [item["img_path"] for item in local]
            if any(isinstance(step, LoadImageAsViewed) for step in self.pipeline.transforms):
                refuse_flat(self.local_images, range_in(self))
            size = len(self._metainfo.get("classes") or ()), len(items)
            self.is_published |= bool(self.trained) and size in _PUBLISHED_SIZES
            if copies := self._copies_among(self.local_images):
                self._indices = None  # They would point at other images now.
                return [item for item in used if item.get("img_path") not in copies]
        return items

    def _copies_among(self, paths: list[str]) -> set[str]:
        if self.trained is None or self.is_published:
            return set()
        copies = self.trained.copies_among(paths)
        if copies.issuperset(paths):
            raise InputError(
                f"All {len(paths):,} images to be scored are identical to training images, so a "
                f"score would mean nothing: {abridge(paths)}"
            )
        if copies:
            self.left_out["are identical to training images"] = sorted(copies)
        return copies

    def check_items(self, items: Sequence[Item]) -> None:
        missing = [
            item[key]
            for item in share_of_rank(items, len(items), "Looking for files")
            for key in ("img_path", "seg_map_path")
            if item.get(key) and not Path(item[key]).is_file()
        ]
        if missing:
            owner = self.ann_file or "The data set"
            raise InputError(f"{owner} needs files that do not exist: {abridge(missing)}")
        for item in share_of_rank(items, _MAX_HEADERS, "Checking images"):
            self.check_item(item, decode=False)

    def check_item(self, item: Item, *, decode: bool) -> None:
        size, is_sideways = displayed_size(item["img_path"], decode=decode)
        if min(size) < _SHORTEST_SIDE:
            raise InputError(
                "{} is {}×{}, which is too small to use.".format(item["img_path"], *size)
            )
        expected, source = self.annotated_size(item)
        if expected not in (None, size):
            advice = " Its EXIF tag turns it, and the labels are for the unturned pixels."
            raise InputError(
                "{} is {}×{}, but {} is for {}×{}.".format(
                    item["img_path"], *size, source, *expected
                )
                + advice * (is_sideways and expected == size[::-1])
            )

    def annotated_size(self, item: Item) -> tuple[Any, str]:
        """The width and height that an item's labels assume, and the file that says so."""
        return (
            item["width"],
            item["height"],
        ) if "width" in item else None, self.ann_file or "its label"

    def prepare_data(self, index: int) -> Any:
        try:
            return super().prepare_data(index)
        except Exception:
            item = self.get_data_info(index)
            if Path(item.get("img_path", "")).is_file():
                self.check_item(item, decode=True)
            raise

    def read_list(self) -> list[str]:
        """The lines of `ann_file` that are not blank."""
        lines = read_lines(self.ann_file, getattr(self, "backend_args", None))
        if not lines:
            raise InputError(f"{self.ann_file} lists no images.")
        return lines


def share_of_rank(items: Sequence[Item], at_most: int, activity: str) -> Iterable[Item]:
    """This rank's part of an even sample, with a progress bar."""
    rank, world_size = get_dist_info()
    share = items[:: math.ceil(len(items) / at_most)][rank::world_size]
    return progress(share, activity, unit=" files", disable=rank > 0)


def _subset(items: list[Item], indices: int | Sequence[int] | None) -> list[Item]:
    if isinstance(indices, int):
        return items[:indices] if indices >= 0 else items[indices:]
    return items if indices is None else [items[index] for index in indices]
