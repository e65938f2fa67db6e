"""Gathers single images into batches of one shape, and gives the answers back in their order.

Only inputs of one shape share a batch: padding would change the shifts, and so the answers.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..tasks.base import PIXELS_AT_ONCE
from ..tasks.batched import rounded_up

_LARGEST_BATCH = 16
# Of the images that wait for others of their shape.
_MOST_WAITING, MOST_WAITING_PIXELS = 64, 64_000_000


@dataclass
class Job:
    # What the caller needs to run it.
    content: Any
    # Jobs can share a batch if these are equal.
    shapes: Hashable = None
    batch_size: int = 1
    # Those that it holds while it waits.
    pixels: int = 0
    outcome: Any = None


class ShapeQueue:
    """`run` gives each job of a batch its outcome."""

    def __init__(
        self, run: Callable[[list[Job]], None], most_pixels: int = MOST_WAITING_PIXELS
    ) -> None:
        self._run, self._most_pixels = run, most_pixels
        self._waiting: list[Job] = []

    def add(self, job: Job) -> Iterator[Job]:
        """Returns the jobs that can be finished now."""
        self._waiting.append(job)
        return self.finish() if self._is_enough(job) else iter(())

    def finish(self) -> Iterator[Job]:
        """The queue empties as it goes, so that a large image is freed once it has been used."""
        while self._waiting:
            if self._waiting[0].outcome is None:
                self._run(self._same_shape(self._waiting[0]))
            yield self._waiting.pop(0)

    def _same_shape(self, job: Job) -> list[Job]:
        return [
            each for each in self._waiting if each.outcome is None and each.shapes == job.shapes
        ]

    def _is_enough(self, last: Job) -> bool:
        if last.outcome is not None:
            return len(self._waiting) == 1
        batch = self._same_shape(last)
        return (
            len(batch) >= min(job.batch_size for job in batch)
            or len(self._waiting) >= max(_MOST_WAITING, last.batch_size)
            or sum(job.pixels for job in self._waiting) >= self._most_pixels
        )


def batching_of(
    model: Any, image: Tensor, original: tuple[int, ...], most_pixels: int | None
) -> tuple[Hashable, int]:
    """The shapes and the batch size of a preprocessed image. `most_pixels` is the task's."""
    # The preprocessor pads a single image to this size too.
    divisor = getattr(model.data_preprocessor, "pad_size_divisor", 1)
    shapes = (len(image), *(rounded_up(side, divisor) for side in image.shape[1:]))
    pixels = image[0].numel()
    if most_pixels:  # The outputs have the original's size.
        pixels, shapes = max(pixels, original[0] * original[1]), (*image.shape, *original[:2])
    return shapes, min(max((most_pixels or PIXELS_AT_ONCE) // pixels, 1), _LARGEST_BATCH)
