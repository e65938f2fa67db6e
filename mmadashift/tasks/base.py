"""What a task is: all that differs between detection, segmentation and classification."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config
from torch import Tensor

from ..errors import InputError


class BenchmarkInput(NamedTuple):
    cpu_batch: int
    gpu_batch: int
    size: tuple[int, int]


class Task(ABC):
    # As model indexes name it.
    title: str
    # Its library's `default_scope`.
    scope: str
    visualizer_type: str
    benchmark_input: BenchmarkInput
    # The scores that papers report, the preferred one first.
    usual_metrics: tuple[str, ...]
    # How the names begin of the scores that come as fractions, and not in per cent.
    fraction_prefixes: tuple[str, ...] = ()

    def adopt_annotated_classes(self, cfg: Config) -> None:
        """Give a new run the classes of its data. By default the config's own hold."""
        return

    def adopt_trained_classes(self, cfg: Config, read: Callable[[], dict[str, Any]]) -> None:
        """Give a trained model the classes of the checkpoint that `read` returns."""
        return

    def working_image(self, rgb: np.ndarray) -> np.ndarray | None:
        """What to predict on in place of an image that is too large for the task."""
        return None

    def restore_size(self, sample: Any, height: int, width: int) -> None:
        """Fit the result for a `working_image` to the image itself."""
        return

    def counted_forward(self, model: Any) -> Callable[..., Any]:
        """The part of a model whose FLOPs are counted."""
        return model.forward

    def require_exportable(self, model: Any) -> None:
        """Raise if the model has a step that depends on an image's values."""
        return

    @abstractmethod
    def raw_outputs(self, model: Any, images: Tensor) -> dict[str, Tensor]:
        """The outputs of an exported file, by name."""

    @abstractmethod
    def draw(self, visualizer: Any, image: np.ndarray, sample: Any, score_thr: float) -> np.ndarray:
        """Draw a result, and its ground truth if it has one, on an RGB image."""

    @abstractmethod
    def describe(self, sample: Any, classes: Sequence[str], stem: Path) -> dict[str, Any]:
        """Return a result's JSON fields. Further files get names that begin with `stem`."""


def named_class(label: int, classes: Sequence[str]) -> dict[str, Any]:
    if label >= len(classes):
        raise InputError(
            f"The model predicts class {label}, but its data set names {len(classes)} classes. "
            "Train it with num_classes set to that number."
        )
    return dict(label=label, name=classes[label])
