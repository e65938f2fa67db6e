"""Runs a trained model of any task on images, in batches."""

import logging
import math
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import mmcv
import numpy as np
import torch
from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from numpy.typing import NDArray

from ..config_parts import dataset_configs, loads_labels
from ..engine.shape_batches import Job, ShapeQueue, batching_of
from ..engine.stepping.inference import FeatureReplays
from ..engine.terminal import only_our_warnings
from ..errors import InputError
from ..tasks.results.base import Result
from ..tasks.results.legend import Legend
from .images import ImageLike, pixels_of
from .trained_model import TrainedModel

# An input of up to so many pixels is never shrunk, however many classes the model has.
_USUAL_INPUT = 2048 * 640

logger = logging.getLogger("mmadashift")


class _Input(NamedTuple):
    image: NDArray[np.uint8]
    path: Path | None
    packed: dict[str, Any]


class Predictor:
    """The config's test pipeline before a trained model."""

    def __init__(self, trained: TrainedModel) -> None:
        self.model, self.task = trained.model, trained.task
        self.legend = Legend(trained.dataset_meta)
        with DefaultScope.overwrite_default_scope(self.task.scope):
            self._loader, *later = Compose(prediction_steps(trained)).transforms
        self._after_loading = Compose(later)
        self._most_pixels = self.task.most_pixels(self.model)
        self._features = FeatureReplays(self.model, trained.cfg.get("cuda_graphs", True))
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
        queue = ShapeQueue(partial(self._run, score_thr=score_thr))
        outcome_of = attrgetter("outcome")
        for image in images:
            yield from map(outcome_of, queue.add(self._job_for(image, batch_size)))
        yield from map(outcome_of, queue.finish())

    def _job_for(self, image: ImageLike, batch_size: int | None) -> Job:
        try:
            rgb, path = pixels_of(image, getattr(self._loader, "pixel_range", None))
            packed = self._packed(rgb, path)
        except InputError as error:
            return Job(None, outcome=error)
        if self._most_pixels:
            self._bound_memory(packed, path)
        answered = packed["data_samples"].get("ori_shape", rgb.shape)
        shapes, fitting = batching_of(self.model, packed["inputs"], answered, self._most_pixels)
        return Job(_Input(rgb, path, packed), shapes, batch_size or fitting, rgb.size // 3)

    def _packed(self, rgb: NDArray[np.uint8], path: Path | None) -> Any:
        try:
            return self._after_loading(self._load(rgb, path))
        except Exception as error:  # Each step has its own way to refuse a size.
            raise _refusal(rgb, path, error) from error

    def _bound_memory(self, packed: dict[str, Any], path: Path | None) -> None:
        """Shrink an input that the pipeline has left too large, and ask for a small answer."""
        sample, size, limit = (
            packed["data_samples"],
            packed["inputs"].shape[1:],
            self._most_pixels or 0,
        )
        if (share := max(limit, _USUAL_INPUT) / size.numel()) < 1:
            pixels = packed["inputs"].permute(1, 2, 0).numpy()
            small = mmcv.imrescale(pixels, share**0.5, interpolation="area")
            packed["inputs"] = torch.from_numpy(np.atleast_3d(small)).permute(2, 0, 1)
            _rescale(sample, "img_shape", np.divide(small.shape[:2], size), 1)
            if size not in self._shrunk_sizes:
                self._shrunk_sizes.add(size)
                logger.info(
                    f"{path or 'An image'} is processed at {small.shape[1]}×{small.shape[0]}, like "
                    "any other of its size, and the result is enlarged."
                )
        if math.prod(original := sample.ori_shape[:2]) > limit:
            answered = self.task.small_answer(packed["inputs"].shape[1:], original, limit)
            _rescale(sample, "ori_shape", np.divide(answered, original), -1)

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

    def _run(self, jobs: list[Job], score_thr: float | None) -> None:
        inputs: list[_Input] = [job.content for job in jobs]
        scope = DefaultScope.overwrite_default_scope(self.task.scope)
        try:
            with self._features.active(), scope, torch.no_grad(), only_our_warnings():
                samples = self.model.test_step(pseudo_collate([each.packed for each in inputs]))
        except (AssertionError, RuntimeError) as error:
            for job, (image, path, _) in zip(jobs, inputs, strict=True):
                job.outcome = _refusal(image, path, error)
                job.outcome.__cause__ = error
            return
        for job, (image, path, _), sample in zip(jobs, inputs, samples, strict=True):
            self.task.enlarge(self.model, sample, image.shape[:2])
            # The packed sample holds the logits or the masks.
            job.content, job.outcome = (
                None,
                self.task.result_of(sample, image, self.legend, score_thr),
            )
            job.outcome.path = path


def prediction_steps(trained: TrainedModel) -> list[Any]:
    if not (datasets := dataset_configs(trained.cfg, "test")):
        raise InputError(f"{trained.cfg.filename} has no test_dataloader to take a pipeline from.")
    return [step for step in datasets[0].pipeline if not loads_labels(step)]


def _rescale(sample: Any, key: str, factors: NDArray[Any], power: int) -> None:
    """Multiply a sample's height and width under `key`, and keep its scale_factor true."""
    shape = tuple(np.rint(np.multiply(sample.get(key)[:2], factors)).astype(int).tolist())
    scale = np.multiply(sample.get("scale_factor", (1, 1)), factors[::-1] ** power)
    sample.set_metainfo({key: shape, "scale_factor": tuple(scale.tolist())})


def _refusal(rgb: NDArray[np.uint8], path: Path | None, error: Exception) -> InputError:
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    size = f"{rgb.shape[1]}×{rgb.shape[0]} pixels"
    return InputError(f"The model fails on {path or 'an image'}, of {size} ({cause}).")
