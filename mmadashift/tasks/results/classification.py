"""A classifier's result."""

from collections.abc import Sequence
from typing import Any

import mmcv
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .base import Result, TopClass
from .canvas import Canvas
from .legend import Legend

# The text needs this much room.
_LEAST_SIDE = 224


class ClassificationResult(Result):
    """Without scores it holds an image's true classes."""

    _fields = ("top_classes",)

    def __init__(
        self,
        image: NDArray[np.uint8],
        legend: Legend,
        labels: Sequence[int],
        scores: Sequence[float] | None = None,
    ) -> None:
        super().__init__(image, legend)
        self._shows_scores = scores is not None
        self._ranked = list(zip(labels, scores or [1.0] * len(labels), strict=True))

    @property
    def top_classes(self) -> list[TopClass]:  # type: ignore[override]
        return [TopClass(label, self._legend.name(label), score) for label, score in self._ranked]

    def draw(self, score_thr: float | None = None) -> Image.Image:
        factor = _LEAST_SIDE / max(self.image.shape[:2])
        image = mmcv.imrescale(self.image, factor) if factor > 1 else self.image
        canvas = Canvas(image, self._legend)
        for place, (label, score) in enumerate(self._ranked):
            if place == 0 or score >= 0.05:
                shown = score if self._shows_scores else None
                canvas.caption(0, place * canvas.caption_height, label, shown)
        return canvas.picture

    def _content(self) -> dict[str, Any]:
        return dict(top_classes=[each._asdict() for each in self.top_classes])

    def summary(self, score_thr: float | None = None) -> str:
        return ", ".join(f"{each.name} {each.score:.2f}" for each in self.top_classes)
