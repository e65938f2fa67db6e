"""A report's numbers, from the observations of all images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .observations import BACKGROUND, LEVELS, Observation

THRESHOLDS = np.arange(LEVELS + 1) / LEVELS


class Tally:
    """Each class's precision, recall and F1 at each of THRESHOLDS."""

    def __init__(self, observations: Sequence[Observation], classes: int) -> None:
        self._observations, self._classes = observations, classes
        self._answers = np.concatenate([each.answers for each in observations])
        # No box is shown at this threshold, so none need be matched.
        self.labelled = self.confusion(np.inf)[:classes].sum(axis=1)
        answer, score, is_right, count = self._answers.T
        # Compared as a result's scores are, in single precision.
        level = np.searchsorted(np.float32(THRESHOLDS), np.float32(score), "right") - 1
        tables = np.zeros((2, classes, LEVELS + 1))
        for table, weights in zip(tables, (count * is_right, count), strict=True):
            np.add.at(table, (answer.astype(int), level.clip(0)), weights)
        self.right, self.answered = tables[:, :, ::-1].cumsum(axis=2)[:, :, ::-1]
        self.precision = _ratio(self.right, self.answered)
        self.recall = _ratio(self.right, self.labelled[:, None])
        self.f1 = _ratio(2 * self.right, self.answered + self.labelled[:, None])

    def confusion(self, threshold: float) -> NDArray[np.int64]:
        """Counts by label and answer. The last row and column are the background's."""
        label, answer, count = np.concatenate(
            [o.confusions(threshold) for o in self._observations]
        ).T
        matrix = np.zeros((self._classes + 1, self._classes + 1), np.int64)
        np.add.at(matrix, (label, answer), count)
        return matrix

    def best_threshold(self) -> float | None:
        """The one with the best mean F1 of the labelled classes. None if nothing is right."""
        if not self.right.any():
            return None
        mean = self.f1[self.labelled > 0].mean(axis=0)
        best = np.flatnonzero(mean == mean.max())
        return float(THRESHOLDS[best[len(best) // 2]])

    def accuracy(self) -> float:
        return float(self.right[:, 0].sum() / max(self.labelled.sum(), 1))

    def mean_iou(self) -> float:
        union = self.answered[:, 0] + self.labelled - self.right[:, 0]
        return float(_ratio(self.right[:, 0], union).sum() / max((union > 0).sum(), 1))

    def mean_average_precision(self) -> float:
        """COCO's AP, at the 101 recalls from 0 to 1."""
        ranked = self._answers[np.argsort(-self._answers[:, 1], kind="stable")]
        precisions = []
        for label in np.flatnonzero(self.labelled):
            found = ranked[ranked[:, 0] == label, 2].cumsum()
            best_later = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
            places = np.searchsorted(found / self.labelled[label], np.linspace(0, 1, 101))
            precisions.append(np.append(best_later, 0)[places].mean())
        return float(np.mean(precisions or 0))

    def describe(self, names: Sequence[str], threshold: float) -> dict[str, Any]:
        """The classes and the confusions at a threshold, for JSON."""
        at, matrix = round(threshold * LEVELS), self.confusion(threshold)
        curves = dict(precision=self.precision, recall=self.recall, f1=self.f1)
        classes = [
            dict(label=label, name=name, labelled=int(self.labelled[label]))
            | {key: round(float(table[label, at]), 4) for key, table in curves.items()}
            | dict(curves={key: table[label].round(4).tolist() for key, table in curves.items()})
            for label, name in enumerate(names)
        ]
        labels = [*range(len(names)), BACKGROUND]
        confusions = [
            dict(label=labels[row], answer=labels[column], count=int(matrix[row, column]))
            for row, column in np.argwhere(matrix).tolist()
        ]
        return dict(thresholds=THRESHOLDS.tolist(), classes=classes, confusions=confusions)


def _ratio(part: NDArray[Any], whole: NDArray[Any]) -> NDArray[np.float64]:
    return part / np.maximum(whole, 1)
