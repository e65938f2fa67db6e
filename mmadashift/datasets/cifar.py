"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), from the official archive or from folders of images."""

import pickle
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from mmpretrain.datasets import CIFAR10, CIFAR100

from ..errors import InputError
from .classification import CheckedClassDataset
from .decoding import LoadImageAsViewed, decode, range_in

_OFFICIAL = {10: CIFAR10, 100: CIFAR100}


class CIFARDataset(CheckedClassDataset):
    """Gives BGR images from either form, where mmpretrain's own class gives RGB. Downloads nothing.

    Args:
        data_root: The archive ("python version"), its unpacked folder, a folder that holds either,
            or a folder with train/CLASS/ and test/CLASS/.
        num_classes: 10 or 100 for an archive; for folders, how many there are.
        split: "train" or "test".
    """

    def __init__(
        self, data_root: str, num_classes: int = 100, split: str = "train", **kwargs: Any
    ) -> None:
        if split not in ("train", "test"):
            raise InputError(f"split must be train or test, got {split!r}")
        self.num_classes, self.split = num_classes, split
        self.is_published = num_classes in _OFFICIAL
        root = Path(data_root).expanduser()
        self.archive = self._find_archive(root)
        if self.archive:
            kwargs["metainfo"] = kwargs.get("metainfo") or _OFFICIAL[num_classes].METAINFO
        super().__init__(data_prefix=str(self.archive or root / split), **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        if not self.archive:
            items = super().load_data_list()
            if len(self.CLASSES) != self.num_classes:
                raise InputError(
                    f"{self.img_prefix} has {len(self.CLASSES)} class folders, but the config has "
                    f"{self.num_classes} classes. Set num_classes in the data sets and the head."
                )
            return items
        try:
            batches = dict(self._read_batches(self.archive))
            ordered = [batches[name] for name in self._batch_names()]
            planes = np.concatenate([batch["data"] for batch in ordered]).reshape(-1, 3, 32, 32)
            key = "labels" if self.num_classes == 10 else "fine_labels"
            labels = [label for batch in ordered for label in batch[key]]
        except Exception as error:  # Gzip, tar and pickle each have errors of their own.
            raise InputError(
                f"{self.archive} is not a whole CIFAR-{self.num_classes} archive "
                f"({type(error).__name__}: {error})."
            ) from error
        images = np.ascontiguousarray(planes[:, ::-1].transpose(0, 2, 3, 1))
        return [
            dict(img=image, gt_label=int(label))
            for image, label in zip(images, labels, strict=True)
        ]

    def filter_data(self) -> list[dict[str, Any]]:
        """Decode CIFAR's own small images once, and not in each epoch."""
        items, pixel_range = super().filter_data(), range_in(self)
        for item in (each for each in items if Path(each.get("img_path", "")).is_file()):
            image = decode(Path(item["img_path"]).read_bytes(), pixel_range)
            if image is None or image.shape != (32, 32, 3):
                break
            item["img"] = image
        return items

    def _batch_names(self) -> list[str]:
        return [name for name, _ in getattr(_OFFICIAL[self.num_classes], f"{self.split}_list")]

    def _find_archive(self, root: Path) -> Path | None:
        if self.num_classes not in _OFFICIAL:
            return None
        official, batch = _OFFICIAL[self.num_classes], self._batch_names()[0]
        unpacked = [
            each for each in (root, root / official.base_folder) if (each / batch).is_file()
        ]
        packed = [each for each in (root, root / official.filename) if each.is_file()]
        return next(iter(unpacked + packed), None)

    def _read_batches(self, source: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        if source.is_dir():
            for name in self._batch_names():
                with (source / name).open("rb") as file:
                    yield name, _ArrayUnpickler(file).load()
            return
        with tarfile.open(source) as archive:
            for member in archive:
                name = Path(member.name).name
                if name in self._batch_names() and (packed := archive.extractfile(member)):
                    yield name, _ArrayUnpickler(packed).load()


class LoadCIFARImage(LoadImageAsViewed):
    """Reads the file, unless the data set has supplied the image."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        if "img" not in results:
            return super().transform(results)
        shape = results["img"].shape[:2]
        return dict(results, img_shape=shape, ori_shape=shape)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds plain containers and arrays, and runs nothing else."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        is_array = module.startswith("numpy") and name in ("_reconstruct", "ndarray", "dtype")
        if not is_array and (module, name) != ("_codecs", "encode"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)
