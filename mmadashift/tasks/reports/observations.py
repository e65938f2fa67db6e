"""One image's labels beside the model's answers, in the form that a report needs."""

import math
import zlib
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools.mask import iou
from torch import Tensor

from ..results.base import Result
from ..results.classification import ClassificationResult
from ..results.detection import DetectionResult
from ..results.legend import Legend
from ..results.segmentation import SegmentationResult

# A score is counted in hundredths, and so is a threshold.
LEVELS = 100
# The label of what is no object, and the answer for an object that was missed.
BACKGROUND = -1
_SURE = 0.9
_LEAST_OVERLAP = 0.5
_SKETCH_SIDE = 320


class Mistakes(NamedTuple):
    # Higher is worse, and 0 is no mistake.
    size: float
    # How sure the model is of an answer that the labels contradict. 0 if it is of none.
    confidence: float
    summary: str


class Observation(ABC):
    # The image's file, or else its index in the data set.
    source: Any
    # A row for each kind of answer: its class, its score, whether it is right, and how many.
    answers: NDArray[np.float64]

    @abstractmethod
    def confusions(self, threshold: float) -> NDArray[np.int64]:
        """Rows of a label, an answer and a count. Each labelled thing is counted once."""

    @abstractmethod
    def mistakes(self, threshold: float, legend: Legend) -> Mistakes: ...

    @abstractmethod
    def results(self, image: NDArray[np.uint8], scale: float, legend: Legend) -> list[Result]:
        """The labels and the answers on the image, which has been resized by `scale`."""


class ClassObservation(Observation):
    def __init__(self, label: int, scores: Tensor) -> None:
        self.label, self.answer = label, int(scores.argmax())
        self.score, self.label_score = float(scores.max()), float(scores[label])
        self.answers = np.array([[self.answer, self.score, self.answer == label, 1]], float)

    def confusions(self, threshold: float) -> NDArray[np.int64]:
        return np.array([[self.label, self.answer, 1]])

    def mistakes(self, threshold: float, legend: Legend) -> Mistakes:
        if self.answer == self.label:
            return Mistakes(0, 0, "")
        text = f"labelled {legend.name(self.label)}, taken for {legend.name(self.answer)}"
        return Mistakes(1 - self.label_score, self.score if self.score >= _SURE else 0, text)

    def results(self, image: NDArray[np.uint8], scale: float, legend: Legend) -> list[Result]:
        return [
            ClassificationResult(image, legend, [self.label]),
            ClassificationResult(image, legend, [self.answer], [self.score]),
        ]


class MaskObservation(Observation):
    def __init__(self, labels: Tensor, found: Tensor, scores: Tensor, classes: int) -> None:
        label, answer, score = (m[labels < classes].cpu().numpy() for m in (labels, found, scores))
        answer, level = answer.astype(int), np.clip(score * LEVELS, 0, LEVELS).astype(int)
        self._pairs = _counted((label, answer), (classes, classes))
        self.answers = _counted((answer, level, label == answer), (classes, LEVELS + 1, 2)).astype(
            float
        )
        self.answers[:, 1] = (self.answers[:, 1] + 0.5) / LEVELS
        # Thousands of these wait for the report, so they are small and compressed.
        step = math.ceil(max(labels.shape) / _SKETCH_SIDE)
        sketches = np.stack([m[::step, ::step].cpu().numpy() for m in (labels, found)])
        self._sketches = sketches.shape, zlib.compress(sketches.astype(np.uint16).tobytes(), 1)

    def confusions(self, threshold: float) -> NDArray[np.int64]:
        return self._pairs

    def mistakes(self, threshold: float, legend: Legend) -> Mistakes:
        _, scores, is_right, counts = self.answers.T
        wrong = counts * (1 - is_right) / max(counts.sum(), 1)
        sure = wrong[scores >= _SURE].sum()
        text = f"{wrong.sum():.1%} of the pixels are wrong, {sure:.1%} with a score above {_SURE}"
        return Mistakes(wrong.sum(), sure if sure >= 0.01 else 0, text)

    def results(self, image: NDArray[np.uint8], scale: float, legend: Legend) -> list[Result]:
        shape, packed = self._sketches
        maps = np.frombuffer(zlib.decompress(packed), np.uint16).reshape(shape)
        return [SegmentationResult(image, legend, each.copy()) for each in maps]


class BoxObservation(Observation):
    """Matches boxes as COCO does at an IoU of 0.5: the best first, and crowds count for nothing."""

    def __init__(
        self,
        instances: list[dict[str, Any]],
        found: NDArray[Any],
        scores: NDArray[Any],
        classes: NDArray[Any],
    ) -> None:
        order = np.argsort(-scores, kind="stable")
        self.boxes, self.scores, self.classes = found[order], scores[order], classes[order]
        boxes = np.array([each["bbox"] for each in instances], float).reshape(-1, 4)
        labels = np.array([each["bbox_label"] for each in instances], int)
        is_crowd = np.array([bool(each.get("ignore_flag")) for each in instances], bool)
        overlaps = _overlaps(self.boxes, boxes, is_crowd)
        own = overlaps * (self.classes[:, None] == labels)
        self.true_boxes, self.labels = boxes[~is_crowd], labels[~is_crowd]
        self._matches = _greedy_matches(own[:, ~is_crowd])
        self._counts = (self._matches >= 0) | ~(own[:, is_crowd] >= _LEAST_OVERLAP).any(axis=1)
        columns = self.classes, self.scores, self._matches >= 0, np.ones(len(order))
        self.answers = np.stack(columns, axis=1)[self._counts]

    def confusions(self, threshold: float) -> NDArray[np.int64]:
        shown, matches = self._matched(threshold)
        labels = np.append(self.labels, BACKGROUND)[matches]
        missed = np.delete(self.labels, matches[matches >= 0])
        pairs = [*zip(labels, self.classes[shown], strict=True), *((m, BACKGROUND) for m in missed)]
        return np.array([(*pair, 1) for pair in pairs], int).reshape(-1, 3)

    def mistakes(self, threshold: float, legend: Legend) -> Mistakes:
        shown = self._counts & (self.scores >= threshold)
        false = np.flatnonzero(shown & (self._matches < 0))
        missed = len(self.labels) - int((self._matches[shown] >= 0).sum())
        text = f"{missed} of {len(self.labels)} objects missed, {len(false)} false"
        # A box that overlaps a label of its own class is only placed badly, or a second one.
        near = _overlaps(self.boxes[false], self.true_boxes) * (
            self.classes[false, None] == self.labels
        )
        unlabelled = self.scores[false[~(near > 0.1).any(axis=1)]]
        best = unlabelled.max(initial=0)
        return Mistakes(missed + len(false), best if best >= max(threshold, 0.5) else 0, text)

    def results(self, image: NDArray[np.uint8], scale: float, legend: Legend) -> list[Result]:
        return [
            DetectionResult(image, legend, scale * self.true_boxes, self.labels),
            DetectionResult(image, legend, scale * self.boxes, self.classes, self.scores),
        ]

    def _matched(self, threshold: float) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """The boxes at a threshold, each with its object or -1. A false one may take another's."""
        shown = self._counts & (self.scores >= threshold)
        matches = self._matches[shown]
        overlaps = _overlaps(self.boxes[shown], self.true_boxes)
        overlaps[matches >= 0] = overlaps[:, matches[matches >= 0]] = 0
        return shown, np.maximum(matches, _greedy_matches(overlaps))


def _counted(columns: tuple[NDArray[Any], ...], sizes: tuple[int, ...]) -> NDArray[np.int64]:
    """Each row of values that the columns have, with how often."""
    counts = np.bincount(np.ravel_multi_index(columns, sizes))
    return np.stack([*np.unravel_index(counts.nonzero()[0], sizes), counts[counts > 0]], axis=1)


def _overlaps(a: NDArray[Any], b: NDArray[Any], is_crowd: Any = None) -> NDArray[np.float64]:
    """The IoU of each box of `a` with each of `b`. For a crowd, the share that lies inside it."""
    if not (len(a) and len(b)):
        return np.zeros((len(a), len(b)))
    a, b = (np.hstack([each[:, :2], each[:, 2:] - each[:, :2]]).astype(float) for each in (a, b))
    return iou(a, b, [0] * len(b) if is_crowd is None else is_crowd.astype(np.uint8))


def _greedy_matches(overlaps: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each row in turn, the free column that it overlaps most, or -1."""
    matches, free = np.full(len(overlaps), -1), overlaps.copy()
    for row in np.flatnonzero((overlaps >= _LEAST_OVERLAP).any(axis=1)):
        if free[row, column := free[row].argmax()] >= _LEAST_OVERLAP:
            matches[row], free[:, column] = column, 0
    return matches
