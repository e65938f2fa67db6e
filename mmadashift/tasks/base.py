"""What a task is: all that differs between detection, segmentation and classification."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from mmengine.config import Config, ConfigDict
from PIL import Image
from torch import Tensor

from ..config_parts import dicts_in, type_name
from .batched import BatchedLoss
from .reports.figures import Tally
from .reports.observations import Observation
from .results.base import Result
from .results.legend import Legend

# The most that a model takes at once, in one image or in a batch, at some hundred bytes each.
PIXELS_AT_ONCE = 2048 * 2048


class BenchmarkInput(NamedTuple):
    cpu_batch: int
    gpu_batch: int
    size: tuple[int, int]


class Decoder(Protocol):
    """The part of an exported file that follows the network."""

    output_names: tuple[str, ...]

    def __call__(self, raw: Sequence[Tensor], size: Tensor) -> tuple[Tensor, ...]:
        """Turn raw outputs into answers that lie within the height and width `size`."""

    def trial_outputs(self, raw: Sequence[Tensor], draws: torch.Generator) -> list[Tensor]:
        """Made-up raw outputs of these shapes, in which there is much to find."""

    def agreement(self, raw: Sequence[Tensor], size: Tensor, found: Sequence[Tensor]) -> float:
        """The share of answers on which `found` and the model's own decoding agree."""


class Task(ABC):
    # As model indexes name it.
    title: str
    # As the Hugging Face Hub does.
    hub_tag: str
    # Its library's `default_scope`.
    scope: str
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
    # The score that a report computes by itself, and whether a threshold chooses the answers.
    report_score: str
    has_threshold = False
    # How the names end of the files that a saved result has beside its JSON.
    further_files: tuple[str, ...] = ()

    def suits_layout(self, dataset: ConfigDict) -> bool:
        """Whether a data set can read the files that it has found at its paths."""
        return True

    @abstractmethod
    def adapt_to_folder(self, cfg: Config) -> None:
        """Fit the pipelines and metrics to data sets that have just become `folder_type`."""

    @abstractmethod
    def classes_in(self, dataset: ConfigDict) -> list[str] | None:
        """The data's classes. None unless the data set's type leaves them to the data."""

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
        """The most objects that one image of a data set has."""
        return 0

    def make_room_for(self, cfg: Config, objects: int) -> bool:
        """Let the model report this many objects in an image. Returns whether it had to change."""
        return False

    @abstractmethod
    def set_image_size(self, cfg: Config, size: int) -> None:
        """Resize the pipelines and the model's input."""

    @abstractmethod
    def count_labels(self, dataset: Any) -> Counter[int] | None:
        """Count each label in a built data set. None if that would take too long."""

    @abstractmethod
    def draw_labels(
        self, legend: Legend, image: np.ndarray, dataset: Any, index: int
    ) -> tuple[Image.Image, str]:
        """An RGB image with a data set's labels for it, and a caption."""

    def add_class_table(self, evaluator: Any) -> None:
        """Have a built evaluator log a table of the classes, if its metrics do not."""
        return

    def most_pixels(self, model: Any) -> int | None:
        """The most that a model which answers pixel by pixel is given, or asked for, at once."""
        return None

    def small_answer(self, given: Sequence[int], wanted: Sequence[int], most: int) -> Sequence[int]:
        """The size to ask the model for, where its input's is `given` and `wanted` is too large."""
        return [max(int(side * (most / (wanted[0] * wanted[1])) ** 0.5), 1) for side in wanted]

    def enlarge(self, model: Any, sample: Any, size: tuple[int, ...]) -> None:
        """Bring a prediction of a `small_answer` to the image's size, unless its result does so."""
        return

    def warn_of_data(self, cfg: Config, dataset: Any) -> str | None:
        """Say why a built training set will not work with the config, if that can be seen."""
        return None

    @abstractmethod
    def batched_loss(self, model: Any, few_shapes: bool) -> BatchedLoss:
        """The loss of a built model, for a whole batch at once. Raises NoBatchedLoss.

        `few_shapes` asks for more padding of the labels, so that a few graphs serve all batches.
        """

    def use_stock_head(self, cfg: Config) -> None:
        """Put the library's own head and loss in the place of ours, for a benchmark."""
        return

    def predicts_apart(self, model: Any) -> bool:
        """Whether an image's answer is known not to depend on others of its size in a batch."""
        return False

    def counted_forward(self, model: Any) -> Callable[..., Any]:
        """The part of a model whose FLOPs are counted."""
        return model.forward

    def require_exportable(self, model: Any) -> None:
        """Raise if the model has a step that depends on an image's values."""
        return

    @abstractmethod
    def raw_outputs(self, model: Any, images: Tensor) -> dict[str, Tensor]:
        """The outputs of an exported file, by name."""

    def decoder(self, model: Any) -> Decoder | None:
        """What turns raw outputs into answers in an exported file. None if they are the answers."""
        return None

    @abstractmethod
    def result_of(
        self, sample: Any, image: np.ndarray, legend: Legend, score_thr: float | None = None
    ) -> Result:
        """From the model's prediction for `image`, which is RGB, or for a smaller copy of it."""

    @abstractmethod
    def observe(
        self, sample: Any, instances: Callable[[], Mapping[str, Any]]
    ) -> Observation | None:
        """A prediction beside its labels, or None if it is of a kind that no report covers.

        `instances` gives each image's objects by its path.
        """

    @abstractmethod
    def score_of(self, tally: Tally) -> float:
        """The `report_score`, from 0 to 1."""

    @abstractmethod
    def truth_of(self, sample: Any, image: np.ndarray, legend: Legend) -> Result | None:
        """A test sample's labels, if it has any."""
