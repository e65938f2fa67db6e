"""Pictures of results, for `predict` and for `test --show-dir`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import mmcv
import numpy as np
from mmengine.dist import get_rank, get_world_size
from mmengine.fileio import get
from mmengine.hooks import Hook
from mmengine.registry import VISUALIZERS
from mmengine.runner import Runner
from PIL import Image

from ..errors import InputError
from ..files import require_folder, writing
from ..tasks.base import Task

DEFAULT_SCORE_THR = 0.3
DRAWN = "_drawn.png"


class Painter:
    """Draws results with the task's own visualizer."""

    def __init__(self, task: Task, dataset_meta: dict[str, Any], score_thr: float) -> None:
        self.task = task
        self.score_thr = score_thr
        self.visualizer = VISUALIZERS.get(f"{task.scope}.{task.visualizer_type}")(name="painter")
        self.visualizer.dataset_meta = dataset_meta

    def paint(self, image: np.ndarray, sample: Any) -> np.ndarray:
        # Class names are text, even with dollar signs.
        with matplotlib.rc_context({"text.parse_math": False}):
            return self.task.draw(self.visualizer, image, sample, self.score_thr)


class OutputNames:
    """Names outputs after their images, numbering those that would collide."""

    def __init__(self, folder: Path) -> None:
        require_folder(folder)
        self.folder = folder
        self._taken: set[str] = set()

    def stem_for(self, image: str | Path) -> Path:
        name, copies = Path(image).stem, 1
        while name.casefold() in self._taken:
            copies += 1
            name = f"{Path(image).stem}-{copies}"
        self._taken.add(name.casefold())
        return self.folder / name


def read_rgb(path: str | Path) -> np.ndarray:
    """Decode an image as the pipelines do."""
    content = get(path)
    image = mmcv.imfrombytes(content, channel_order="bgr") if content else None
    if image is None:
        raise InputError(f"{path} is damaged or not an image.")
    return mmcv.bgr2rgb(image)


def save_picture(picture: np.ndarray, stem: Path) -> None:
    with writing(Path(f"{stem}{DRAWN}")) as partial:
        Image.fromarray(picture).save(partial, "png")


class PictureHook(Hook):
    """Draws every test image, into a folder or a window."""

    def __init__(self, task: Task, folder: Path | None, show: bool, wait_time: float) -> None:
        self.task = task
        self.names = None if folder is None else OutputNames(folder)
        self.show = show
        self.wait_time = wait_time

    def before_test(self, runner: Runner) -> None:
        if get_world_size() > 1 and get_rank() == 0:
            runner.logger.warning("Only the images of rank 0 are drawn.")
        self.painter = Painter(
            self.task, runner.test_dataloader.dataset.metainfo, DEFAULT_SCORE_THR
        )

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        # The upstream visualizers work on rank 0 only.
        for index, sample in enumerate(outputs if get_rank() == 0 else ()):
            if name := sample.get("img_path"):
                image = read_rgb(name)
            else:  # From an archive.
                name = str(sample.sample_idx)
                image = mmcv.bgr2rgb(data_batch["inputs"][index].permute(1, 2, 0).numpy())
            picture = self.painter.paint(image, sample)
            if self.names is not None:
                save_picture(picture, self.names.stem_for(name))
            if self.show:
                self.painter.visualizer.show(picture, wait_time=self.wait_time)
