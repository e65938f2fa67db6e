"""A detector's result."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .base import Result, run_lengths
from .canvas import Canvas, resized_labels
from .legend import Legend


class DetectionResult(Result):
    """An image's boxes, or without scores its true ones. `outlines` may be smaller than it."""

    _fields = ("boxes", "scores", "labels", "names")

    def __init__(
        self,
        image: NDArray[np.uint8],
        legend: Legend,
        boxes: NDArray[Any],
        labels: NDArray[Any],
        scores: NDArray[Any] | None = None,
        outlines: NDArray[np.bool_] | None = None,
        score_thr: float | None = None,
    ) -> None:
        super().__init__(image, legend)
        self._shows_scores = scores is not None
        self._score_thr = legend.threshold if score_thr is None else score_thr
        scores = np.ones(len(labels)) if scores is None else scores
        kept = np.argsort(-scores, kind="stable")
        kept = kept[scores[kept] >= (score_thr or 0)]
        self.boxes, self.scores = boxes[kept].astype(np.float32), scores[kept].astype(np.float32)
        self.labels = labels[kept].astype(np.int64)
        self.names = [legend.name(label) for label in self.labels.tolist()]
        self._outlines = None if outlines is None else outlines[kept].astype(bool, copy=False)

    @cached_property
    def masks(self) -> NDArray[np.bool_]:  # type: ignore[override]
        if self._outlines is None:
            raise AttributeError
        enlarged = np.array([self._enlarged(each) for each in self._outlines], bool)
        return enlarged.reshape(-1, *self.image.shape[:2])

    def draw(self, score_thr: float | None = None) -> Image.Image:
        canvas = Canvas(self.image, self._legend)
        # The best last, so that nothing covers it.
        shown = self._shown(score_thr)[::-1]
        if self._outlines is not None:
            labels = np.full(self._outlines.shape[1:], len(self.classes), np.uint16)
            for index in shown:
                labels[self._outlines[index]] = self.labels[index]
            canvas.tint(resized_labels(labels, *self.image.shape[:2]), 0.4)
        for index in shown:
            canvas.box(self.boxes[index].tolist(), int(self.labels[index]))
        for index in shown:
            x, y = self.boxes[index, :2].tolist()
            score = float(self.scores[index]) if self._shows_scores else None
            canvas.caption(x, y - canvas.caption_height, int(self.labels[index]), score)
        return canvas.picture

    def _content(self) -> dict[str, Any]:
        columns = self.labels.tolist(), self.names, self.scores.tolist(), self.boxes.tolist()
        found = [
            dict(label=label, name=name, score=score, box=box)
            for label, name, score, box in zip(*columns, strict=True)
        ]
        if self._outlines is not None:
            for detection, outline in zip(found, self._outlines, strict=True):
                detection["mask"] = run_lengths(self._enlarged(outline))
        return dict(detections=found)

    def _enlarged(self, outline: NDArray[np.bool_]) -> NDArray[np.bool_]:
        # Transposed, since the run-length code goes down the columns.
        height, width = self.image.shape[:2]
        columns = np.ascontiguousarray(outline.T).view(np.uint8)
        return resized_labels(columns, width, height).T.view(bool)

    def summary(self, score_thr: float | None = None) -> str:
        found = Counter(self.names[index] for index in self._shown(score_thr))
        return ", ".join(f"{count} {name}" for name, count in found.most_common()) or "nothing"

    def _shown(self, score_thr: float | None) -> NDArray[np.intp]:
        return np.flatnonzero(self.scores >= (self._score_thr if score_thr is None else score_thr))
