"""What a task is: all that differs between detection, segmentation and classification."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config, ConfigDict
from torch import Tensor

from ..datasets.locations import dicts_in, type_name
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
    # The data set that finds a folder's layout, and what its labels are counted in.
    folder_type: str
    unit: str
    # A run with labels of fewer classes scores full marks without learning anything.
    fewest_classes = 2
    # Whether its heads never have more outputs than the data has classes.
    always_fits_head = False
    # How the names end of the files that `describe` writes.
    further_files: tuple[str, ...] = ()

    def suits_layout(self, dataset: ConfigDict) -> bool:
        """Whether a data set can read the files that it has found at its paths."""
        return True

    @abstractmethod
    def adapt_to_folder(self, cfg: Config) -> None:
        """Fit the pipelines and metrics to data sets that have just become `folder_type`."""

    @abstractmethod
    def classes_in(self, dataset: ConfigDict) -> list[str] | None:
        """Those of the data. None unless the data set's type leaves its classes to the data."""

    def takes_classes_from_data(self, dataset: ConfigDict) -> bool:
        return type_name(dataset) == self.folder_type

    def heads(self, cfg: Config) -> list[tuple[str, ConfigDict]]:
        """Each part that has the number of classes, with its path."""
        return [
            (p, part)
            for p, part in dicts_in(cfg.model, "model")
            if part.get("num_classes") and ".backbone" not in p
        ]

    def set_class_count(self, cfg: Config, count: int) -> None:
        for _, head in self.heads(cfg):
            before, head.num_classes = head.num_classes, count
            # Weights for other classes mean nothing. One more than their number is for "no object".
            for _, loss in dicts_in(head) if count != before else ():
                if isinstance(weights := loss.get("class_weight"), list):
                    loss.class_weight = (
                        [1.0] * count + weights[before:] if weights[before:] else None
                    )

    def fit_to_classes(self, cfg: Config, count: int) -> None:
        """Change what else depends on the number of classes."""
        return

    def most_objects(self, dataset: ConfigDict) -> int:
        """In one image of a data set."""
        return 0

    def make_room_for(self, cfg: Config, objects: int) -> bool:
        """Let the model report this many objects in an image. Returns whether it had to change."""
        return False

    @abstractmethod
    def set_image_size(self, cfg: Config, size: int) -> None:
        """Resize the pipelines and the model's input."""

    @abstractmethod
    def count_labels(self, dataset: Any) -> Counter[int] | None:
        """By label, for a built data set. None if that would take too long."""

    @abstractmethod
    def draw_labels(
        self, visualizer: Any, image: np.ndarray, dataset: Any, index: int
    ) -> tuple[np.ndarray, str]:
        """An RGB image with a data set's labels for it, and a caption."""

    def add_class_table(self, evaluator: Any) -> None:
        """Have a built evaluator log a table of the classes, if its metrics do not."""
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
