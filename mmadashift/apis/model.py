"""`mmadashift.load`, and the model that it returns."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

import torch
from mmengine.registry import DefaultScope
from torch import nn

from ..config.given import given_config
from ..config.options import Options, Purpose
from ..config.preparation import prepare
from ..engine.layout import make_channels_last
from ..engine.terminal import only_our_warnings
from ..errors import InputError
from ..tasks import task_of
from ..tasks.results.base import Result
from .images import IMAGE_TYPES, ImageLike
from .prediction import Predictor
from .trained_model import TrainedModel, load_trained, usable_device


def load(
    checkpoint: str | os.PathLike[str],
    device: str | torch.device | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    cuda_graphs: bool = True,
) -> "Model":
    """Open a trained detector, segmentor or classifier.

    Args:
        checkpoint: A file, a URL or hf://OWNER/NAME. No code in it is run.
        device: By default the GPU, if there is one.
        config: For a checkpoint that does not describe its model: a file, or a shipped config.
        cuda_graphs: On a GPU, replay the backbone for an image size that recurs.
    """
    where = usable_device(device)
    options = Options(Purpose.PREDICT, checkpoint=os.fspath(checkpoint), no_graphs=not cuda_graphs)
    cfg, opened = given_config(None if config is None else os.fspath(config), options)
    # The caller's own scope and random numbers stay as they were.
    scope = DefaultScope.overwrite_default_scope(task_of(cfg).scope)
    with scope, torch.random.fork_rng([]), only_our_warnings():
        return Model(load_trained(prepare(cfg, options, opened), where))


class Model:
    """A trained model with its preprocessing and its classes. `mmadashift.load` makes one."""

    def __init__(self, trained: TrainedModel) -> None:
        self._predictor = Predictor(trained)
        if not self.classes:
            raise InputError(
                f"Neither {trained.cfg.load_from} nor the config names the classes. "
                "Set test_dataloader.dataset.metainfo.classes."
            )
        if trained.cfg.get("channels_last"):
            make_channels_last(trained.model, self.device.type)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._predictor.legend.classes

    @property
    def module(self) -> nn.Module:
        """The OpenMMLab model itself."""
        return self._predictor.model

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters()).device

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: ImageLike, *, score_thr: float | None = None, batch_size: int | None = None
    ) -> Result: ...

    @overload
    def predict(
        self,
        images: Sequence[ImageLike],
        *,
        score_thr: float | None = None,
        batch_size: int | None = None,
    ) -> list[Result]: ...

    def predict(
        self,
        images: ImageLike | Sequence[ImageLike],
        *,
        score_thr: float | None = None,
        batch_size: int | None = None,
    ) -> Result | list[Result]:
        """One result for an image, and a list of them for a list.

        Args:
            images: Paths, PIL images, or uint8 arrays of the shape (height, width, 3) in RGB order.
            score_thr: Keep only the boxes with at least this score.
            batch_size: By default as many as have four megapixels together, and at most 16.
        """
        if isinstance(images, IMAGE_TYPES):
            return next(self.stream([images], score_thr=score_thr))
        return list(self.stream(images, score_thr=score_thr, batch_size=batch_size))

    def stream(
        self,
        images: Iterable[ImageLike],
        *,
        score_thr: float | None = None,
        batch_size: int | None = None,
    ) -> Iterator[Result]:
        """As `predict`, for more images than fit into memory: results come as they are ready."""
        if isinstance(images, IMAGE_TYPES) or not isinstance(images, Iterable):
            raise InputError(
                "Give a path, a NumPy array or a PIL image to predict, and a list of them to "
                f"predict or stream. This is a {type(images).__name__}."
            )
        if not 0 <= (score_thr or 0) <= 1 or (batch_size is not None and batch_size < 1):
            raise InputError("score_thr must be from 0 to 1, and batch_size at least 1.")
        return self._predictor.results(images, score_thr, batch_size)

    def attempts(
        self, images: Iterable[ImageLike], *, batch_size: int | None = None
    ) -> Iterator[Result | InputError]:
        """As `stream`, but a bad image gives its error in the place of a result."""
        return self._predictor.attempts(images, None, batch_size)

    def __repr__(self) -> str:
        kind = type(self.module).__name__
        return f"<Model: {kind} with {len(self.classes)} classes, on {self.device}>"
