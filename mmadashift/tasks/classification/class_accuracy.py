"""Shows a classifier's accuracy for each class."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric

from ..class_tables import log_class_table


class ClassAccuracy(BaseMetric):
    """It logs a table, and adds no score."""

    default_prefix = "classes"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            labels = sample.get("gt_label"), sample.get("pred_label")
            is_single = all(label is not None and label.numel() == 1 for label in labels)
            self.results.append(tuple(map(int, labels)) if is_single else None)  # type: ignore[arg-type]

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        if None not in results:
            names = dict(enumerate((self.dataset_meta or {}).get("classes") or ()))
            images, pairs = Counter(label for label, _ in results), Counter(results)
            rows = [
                (names.get(label, label), pairs[label, label] / count, count)
                for label, count in sorted(images.items())
            ]
            log_class_table(["Share right", "Images"], rows)
        return {}
