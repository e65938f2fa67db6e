"""Runs a trained model of any task on images, in batches."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from numpy.typing import NDArray

from ..datasets.locations import dataset_configs, type_name
from ..engine.terminal import only_our_warnings
from ..errors import InputError
from ..tasks.base import PIXELS_AT_ONCE
from ..tasks.results.base import Result
from ..tasks.results.legend import Legend
from .images import ImageLike, pixels_of
from .trained_model import TrainedModel

logger = logging.getLogger("mmadashift")
_LARGEST_BATCH = 16
# Of the images that wait for others of their shape.
_MOST_WAITING, _MOST_WAITING_PIXELS = 64, 64_000_000


@dataclass
class _Job:
    image: NDArray[np.uint8]
    path: Path | None
    packed: dict[str, Any]
    batch_size: int
    # Jobs can share a batch if these are equal.
    shapes: tuple[int, ...]
    outcome: Result | InputError | None = None


class Predictor:
    """The config's test pipeline before a trained model.

    Only inputs of one shape share a batch: padding would change the shifts, and so the answers.
    """

    def __init__(self, trained: TrainedModel) -> None:
        self.model, self.task = trained.model, trained.task
        self.legend = Legend(trained.dataset_meta)
        with DefaultScope.overwrite_default_scope(self.task.scope):
            self._loader, *later = Compose(prediction_steps(trained)).transforms
        self._after_loading = Compose(later)
        self._most_pixels = self.task.most_pixels(self.model)
        self._shrunk_sizes: set[tuple[int, ...]] = set()

    def results(
        self, images: Iterable[ImageLike], score_thr: float | None, batch_size: int | None
    ) -> Iterator[Result]:
        for outcome in self.attempts(images, score_thr, batch_size):
            if isinstance(outcome, InputError):
                raise outcome
            yield outcome

    def attempts(
        self, images: Iterable[ImageLike], score_thr: float | None, batch_size: int | None
    ) -> Iterator[Result | InputError]:
        """One outcome for each image, in their order. A bad image does not stop the others."""
        waiting: list[_Job | InputError] = []
        for image in images:
            try:
                waiting.append(self._job_for(image, batch_size))
            except InputError as error:
                waiting.append(error)
            if _is_enough(waiting):
                yield from self._finish(waiting, score_thr)
        yield from self._finish(waiting, score_thr)

    def _job_for(self, image: ImageLike, batch_size: int | None) -> _Job:
        rgb, path = pixels_of(image)
        working = self._within_limit(rgb, path)
        try:
            packed = self._after_loading(self._load(working, path if working is rgb else None))
        except Exception as error:  # Each step has its own way to refuse a size.
            raise _refusal(rgb, path, error) from error
        pixels, shapes = packed["inputs"][0].numel(), tuple(packed["inputs"].shape)
        if self._most_pixels:  # The outputs have the image's size.
            pixels, shapes = max(pixels, working.size // 3), shapes + working.shape
        fitting = min(max((self._most_pixels or PIXELS_AT_ONCE) // pixels, 1), _LARGEST_BATCH)
        return _Job(rgb, path, packed, batch_size or fitting, shapes)

    def _within_limit(self, rgb: NDArray[np.uint8], path: Path | None) -> NDArray[np.uint8]:
        if not self._most_pixels or (share := 3 * self._most_pixels / rgb.size) >= 1:
            return rgb
        small = mmcv.imrescale(rgb, share**0.5, interpolation="area")
        if rgb.shape not in self._shrunk_sizes:
            self._shrunk_sizes.add(rgb.shape)
            logger.info(
                f"{path or 'An image'} is processed at {small.shape[1]}×{small.shape[0]}, like any "
                "other of its size, and the result is enlarged."
            )
        return small

    def _load(self, rgb: NDArray[np.uint8], path: Path | None) -> dict[str, Any]:
        loader = self._loader
        item = dict(img_path=str(path), img_id=0)
        if isinstance(loader, LoadImageFromFile) and (
            type(loader).__module__.startswith(("mmcv.", "mmadashift."))
            and (loader.color_type, loader.imdecode_backend) == ("color", "cv2")
        ):
            depth = np.float32 if loader.to_float32 else np.uint8
            bgr = mmcv.rgb2bgr(rgb).astype(depth, copy=False)
            return dict(item, img=bgr, img_shape=rgb.shape[:2], ori_shape=rgb.shape[:2])
        # Any other loader decodes in its own way, and needs a file.
        if path:
            return loader(item)
        with tempfile.TemporaryDirectory() as folder:
            mmcv.imwrite(mmcv.rgb2bgr(rgb), file := f"{folder}/image.png")
            return loader(dict(item, img_path=file))

    def _finish(
        self, waiting: list[_Job | InputError], score_thr: float | None
    ) -> Iterator[Result | InputError]:
        """Empties `waiting` as it goes, so that a large image is freed once it has been used."""
        while waiting:
            yield self._take_first(waiting, score_thr)

    def _take_first(
        self, waiting: list[_Job | InputError], score_thr: float | None
    ) -> Result | InputError:
        if isinstance(first := waiting[0], _Job) and first.outcome is None:
            self._run(_same_shape(waiting, first), score_thr)
        del waiting[0]
        outcome = first.outcome if isinstance(first, _Job) else first
        assert outcome is not None
        return outcome

    def _run(self, jobs: list[_Job], score_thr: float | None) -> None:
        scope = DefaultScope.overwrite_default_scope(self.task.scope)
        try:
            with scope, torch.no_grad(), only_our_warnings():
                samples = self.model.test_step(pseudo_collate([job.packed for job in jobs]))
        except (AssertionError, RuntimeError) as error:
            for job in jobs:
                job.outcome = _refusal(job.image, job.path, error)
                job.outcome.__cause__ = error
            return
        for job, sample in zip(jobs, samples, strict=True):
            job.outcome = self.task.result_of(sample, job.image, self.legend, score_thr)
            job.outcome.path = job.path
            # It holds the logits or the masks.
            job.packed["data_samples"] = None


def prediction_steps(trained: TrainedModel) -> list[Any]:
    if not (datasets := dataset_configs(trained.cfg, "test")):
        raise InputError(f"{trained.cfg.filename} has no test_dataloader to take a pipeline from.")
    return [step for step in datasets[0].pipeline if not type_name(step).endswith("Annotations")]


def _same_shape(waiting: list[_Job | InputError], job: _Job) -> list[_Job]:
    return [each for each in waiting if isinstance(each, _Job) and each.shapes == job.shapes]


def _is_enough(waiting: list[_Job | InputError]) -> bool:
    if not isinstance(last := waiting[-1], _Job):
        return len(waiting) == 1
    batch = _same_shape(waiting, last)
    return (
        len(batch) >= min(job.batch_size for job in batch)
        or len(waiting) >= max(_MOST_WAITING, last.batch_size)
        or sum(j.image.size for j in waiting if isinstance(j, _Job)) >= 3 * _MOST_WAITING_PIXELS
    )


def _refusal(rgb: NDArray[np.uint8], path: Path | None, error: Exception) -> InputError:
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    size = f"{rgb.shape[1]}×{rgb.shape[0]} pixels"
    return InputError(f"The model fails on {path or 'an image'}, of {size} ({cause}).")
