"""Records a run's progress, loss and scores in one file, whatever its logging back ends are."""

import json
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...activations.swap.matching import start_of

_FILE = "curves.jsonl"
_LOSS_POINTS = 100


@dataclass
class Curves:
    """Each curve goes by the number of steps taken."""

    total_steps: int = 0
    # How the activations were matched to the starting weights.
    matching: str = ""
    losses: dict[int, float] = field(default_factory=dict)
    images_per_second: dict[int, float] = field(default_factory=dict)
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)

    @property
    def share_done(self) -> float:
        return max(self.losses, default=0) / max(self.total_steps, 1)

    @property
    def is_finished(self) -> bool:
        return self.total_steps in self.metrics


def read_curves(work_dir: Path) -> Curves:
    """A resumed run repeats the steps since its checkpoint, and its later lines win."""
    curves, path = Curves(), work_dir / _FILE
    for line in path.read_text().splitlines() if path.is_file() else ():
        # A killed run can leave half a line.
        with suppress(json.JSONDecodeError):
            entry = json.loads(line)
            step, curves.total_steps = entry["step"], entry["of"]
            if "matching" in entry:
                curves.matching = entry["matching"]
            elif "metrics" in entry:
                curves.metrics[step] = entry["metrics"]
            else:
                curves.losses[step] = entry["loss"]
                curves.images_per_second[step] = entry["images_per_second"]
    return curves


def forget_curves(work_dir: Path) -> None:
    (work_dir / _FILE).unlink(missing_ok=True)


class CurveHook(Hook):
    priority = "LOW"

    def before_train(self, runner: Runner) -> None:
        self._losses: list[float] = []
        self._speeds: list[float] = []

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._started = time.perf_counter()

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        # Reading the loss waits for the device, so it comes before the clock.
        self._losses.append(outputs["loss"].item())
        images = len(data_batch["data_samples"]) * runner.world_size
        self._speeds.append(images / (time.perf_counter() - self._started))
        step = runner.iter + 1
        if step == 1:
            _append(runner, step=step, matching=start_of(runner.model))
        if step % max(1, runner.max_iters // _LOSS_POINTS) == 0 or step == runner.max_iters:
            loss, speed = statistics.fmean(self._losses), statistics.median(self._speeds)
            _append(runner, step=step, loss=loss, images_per_second=speed)
            self.before_train(runner)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        scores = {name: float(value) for name, value in metrics.items() if isinstance(value, Real)}
        _append(runner, step=runner.iter, metrics=scores)

    def after_train(self, runner: Runner) -> None:
        if runner.iter < runner.max_iters:  # It was stopped early, at a validation.
            scores = read_curves(Path(runner.work_dir)).metrics.get(runner.iter)
            if scores is not None:
                _append(runner, step=runner.iter, metrics=scores, of=runner.iter)


def _append(runner: Runner, **entry: Any) -> None:
    if is_main_process():
        with Path(runner.work_dir, _FILE).open("a") as file:
            file.write("\n" + json.dumps(dict(of=runner.max_iters) | entry))
