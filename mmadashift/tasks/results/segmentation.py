"""A segmentor's result."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...files import writing
from .base import Result, run_lengths
from .canvas import Canvas, bands, resized_labels
from .legend import Legend

LABELS_FILE = "_labels.png"
# The side at which the place of each class's name is found.
_SKETCH_SIDE = 256


class SegmentationResult(Result):
    """The class of each pixel of an image. `labels` may be smaller than the image."""

    _fields = ("mask", "classes")

    def __init__(self, image: NDArray[np.uint8], legend: Legend, labels: NDArray[Any]) -> None:
        super().__init__(image, legend)
        depth = np.uint8 if max(len(legend.classes) - 1, labels.max()) < 256 else np.uint16
        self.mask = resized_labels(labels.astype(depth, copy=False), *image.shape[:2])

    def draw(self, score_thr: float | None = None) -> Image.Image:
        canvas = Canvas(self.image, self._legend)
        canvas.tint(self.mask, 0.6)
        step = math.ceil(max(self.mask.shape) / _SKETCH_SIDE)
        sketch = self.mask[::step, ::step]
        for label in np.unique(sketch[sketch < len(self.classes)]).tolist():
            inside = np.pad(sketch == label, 1).astype(np.uint8)
            depth = cv2.distanceTransform(inside, cv2.DIST_L2, 3)[1:-1, 1:-1]
            y, x = np.unravel_index(depth.argmax(), depth.shape)
            canvas.caption(float(x * step), float(y * step), label, centred=True)
        return canvas.picture

    def _content(self) -> dict[str, Any]:
        present = self._present()
        return dict(classes=[c | dict(mask=run_lengths(self.mask == c["label"])) for c in present])

    def to_files(self, stem: Path) -> dict[str, Any]:
        present, file = self._present(), Path(f"{stem}{LABELS_FILE}")
        with writing(file) as partial:
            Image.fromarray(self.mask).save(partial, "png")
        return dict(self._header(), mask=file.name, classes=present)

    def _present(self) -> list[dict[str, Any]]:
        pixels: Counter[int] = Counter()
        for _, band in bands(self.mask):
            pixels.update(dict(enumerate(np.bincount(band.ravel()).tolist())))
        return [
            dict(label=label, name=self._legend.name(label), pixels=count)
            for label, count in sorted(pixels.items())
            if count
        ]

    def summary(self, score_thr: float | None = None) -> str:
        largest = sorted(self._present(), key=lambda each: -each["pixels"])[:5]
        shares = (f"{each['name']} {each['pixels'] / self.mask.size:.0%}" for each in largest)
        return ", ".join(shares)
