"""What the results of all three tasks have in common."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools.mask import encode

from .legend import Legend


class TopClass(NamedTuple):
    label: int
    name: str
    score: float


class Result(ABC):
    """What a model has found in one image. Each task fills its own fields, and lacks the others."""

    # The image, as RGB, and its file if it came from one.
    image: NDArray[np.uint8]
    path: Path | None

    # A detector's, best first. A box is x1, y1, x2, y2 in the image's pixels.
    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]
    names: list[str]
    # From a detector that also outlines its objects: one map for each box.
    masks: NDArray[np.bool_]
    # A segmentor's: the class index of each pixel.
    mask: NDArray[np.integer]
    # A classifier's best five.
    top_classes: list[TopClass]

    _fields: ClassVar[tuple[str, ...]]

    def __init__(self, image: NDArray[np.uint8], legend: Legend) -> None:
        self.image, self.path, self._legend = image, None, legend

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of all the model's classes, by their index."""
        return self._legend.classes

    @abstractmethod
    def draw(self, score_thr: float | None = None) -> Image.Image:
        """The image with the result on it. `score_thr` chooses among a detector's boxes."""

    @abstractmethod
    def summary(self, score_thr: float | None = None) -> str:
        """What `draw` shows, in one line."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary()}>"

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_dict(), indent=indent)

    def to_dict(self) -> dict[str, Any]:
        return self._header() | self._content()

    def to_files(self, stem: Path) -> dict[str, Any]:
        """As `to_dict`, but large parts go into files whose names begin with `stem`."""
        return self.to_dict()

    def _header(self) -> dict[str, Any]:
        height, width = self.image.shape[:2]
        return dict(image=self.path and str(self.path), height=height, width=width)

    @abstractmethod
    def _content(self) -> dict[str, Any]: ...

    # Hidden from type checkers, which would otherwise accept any name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(
                f"This {type(self).__name__} has no {name}. It has {', '.join(self._fields)}."
            )


def run_lengths(inside: NDArray[np.bool_]) -> dict[str, Any]:
    """A mask in COCO's run-length code."""
    runs = encode(np.asfortranarray(inside).view(np.uint8))
    return dict(size=runs["size"], counts=runs["counts"].decode())
