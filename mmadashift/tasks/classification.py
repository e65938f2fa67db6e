"""The classification task, on mmpretrain."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from .base import BenchmarkInput, Task, named_class


class Classification(Task):
    title = "Image Classification"
    scope = "mmpretrain"
    visualizer_type = "UniversalVisualizer"
    benchmark_input = BenchmarkInput(16, 128, (224, 224))
    usual_metrics = ("accuracy/top1",)

    def raw_outputs(self, model: Any, images: Tensor) -> dict[str, Tensor]:
        return dict(logits=model(images, mode="tensor"))

    def draw(self, visualizer: Any, image: np.ndarray, sample: Any, score_thr: float) -> np.ndarray:
        # The text needs room.
        resize = 224 if min(image.shape[:2]) < 224 else None
        return visualizer.visualize_cls(image, sample, resize=resize)

    def describe(self, sample: Any, classes: Sequence[str], stem: Path) -> dict[str, Any]:
        scores, labels = sample.pred_score.topk(min(5, len(sample.pred_score)))
        return dict(
            top_classes=[
                dict(**named_class(label, classes), score=score)
                for label, score in zip(labels.tolist(), scores.tolist(), strict=True)
            ]
        )
