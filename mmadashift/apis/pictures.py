"""Pictures of results, for `predict` and for `test --show-dir`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from mmengine.dist import get_rank, get_world_size
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image

from ..datasets.decoding import range_in
from ..datasets.summary import members
from ..files import require_folder, writing
from ..tasks.base import Task
from ..tasks.results.canvas import side_by_side
from ..tasks.results.legend import Legend
from .images import read_rgb

DRAWN = "_drawn.png"


class OutputNames:
    """Names outputs after their images, numbering those that would collide."""

    def __init__(self, folder: Path) -> None:
        require_folder(folder)
        self.folder = folder
        self._taken: set[str] = set()

    def stem_for(self, image: str | Path, subfolder: Path = Path()) -> Path:
        name, copies = subfolder / Path(image).stem, 1
        while str(name).casefold() in self._taken:
            copies += 1
            name = subfolder / f"{Path(image).stem}-{copies}"
        self._taken.add(str(name).casefold())
        return self.folder / name


def save_picture(picture: Image.Image, stem: Path) -> None:
    with writing(Path(f"{stem}{DRAWN}")) as partial:
        # The quickest level, since every image gets a picture.
        picture.save(partial, "png", compress_level=1)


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

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # It has the threshold, and the data set has the classes.
        trained = checkpoint["meta"].get("dataset_meta") or {}
        self.legend = Legend({**trained, **runner.test_dataloader.dataset.metainfo})

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        # Ranks would choose the same names.
        for index, sample in enumerate(outputs if get_rank() == 0 else ()):
            if name := sample.get("img_path"):
                image = read_rgb(name, range_in(members(runner.test_dataloader.dataset)[0]))
            else:  # From an archive.
                name = str(sample.sample_idx)
                image = mmcv.bgr2rgb(data_batch["inputs"][index].permute(1, 2, 0).numpy())
            truth = self.task.truth_of(sample, image, self.legend)
            results = filter(None, [truth, self.task.result_of(sample, image, self.legend)])
            picture = side_by_side([each.draw() for each in results])
            if self.names is not None:
                save_picture(picture, self.names.stem_for(name))
            if self.show:
                runner.visualizer.show(np.asarray(picture), wait_time=self.wait_time)
