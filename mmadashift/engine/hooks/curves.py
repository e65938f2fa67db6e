"""Records a run's curves, draws them, and gives a resumed run its earlier scores back."""

import json
import math
import statistics
import time
from numbers import Real
from pathlib import Path
from typing import Any

from mmengine.dist import broadcast_object_list, is_main_process, master_only
from mmengine.hooks import EarlyStoppingHook, Hook
from mmengine.runner import Runner

from ...activations.sites.matching import start_of
from ...files import free_name, writing
from ..curves import FILE, append, draw_curves, read_curves
from ..rates import images_per_step
from .checkpoint import best_metric
from .repeatability import VALIDATED

_LOSS_POINTS = 100
_SECONDS_BETWEEN_DRAWINGS = 20


class CurveHook(Hook):
    """Records the losses and scores, and draws them. Our runner adds it to every training run."""

    priority = "LOW"
    picture: Path | None = None

    def before_train(self, runner: Any) -> None:
        self._losses: list[float] = []
        self._speeds: list[float] = []
        self._started, self._drawn_at = 0.0, time.monotonic()
        work_dir, resumed = Path(runner.work_dir), runner.resumption
        if resumed and is_main_process():
            earlier = Path(resumed.source).with_name(FILE)
            if earlier.is_file() and earlier.parent.resolve() != work_dir.resolve():
                append(work_dir, earlier.read_text("utf-8", "replace"))
        _append(runner, step=runner.iter, saved_step=resumed.saved_step if resumed else 0)
        if resumed:
            _remind_of_scores(runner)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._started = self._started or time.perf_counter()

    def after_losses(self, runner: Runner, losses: dict[int, float]) -> None:
        # Reading them has waited for the device.
        seconds, self._started = time.perf_counter() - self._started, 0.0
        for step, loss in losses.items():
            self._losses += [loss] * math.isfinite(loss)
            self._speeds.append(images_per_step(runner) * len(losses) / seconds)
            if step == 1:
                _append(runner, step=step, matching=start_of(runner.model))
            is_due = (
                step % max(1, runner.max_iters // _LOSS_POINTS) == 0 or step == runner.max_iters
            )
            if is_due and self._losses:
                mean, speed = statistics.fmean(self._losses), statistics.median(self._speeds)
                _append(runner, step=step, loss=mean, images_per_second=speed)
                self._losses, self._speeds = [], []
        self._draw_now_and_then(runner)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        scores = {name: float(value) for name, value in metrics.items() if isinstance(value, Real)}
        _append(runner, step=runner.iter, metrics=scores)
        self._draw_now_and_then(runner)

    def after_train(self, runner: Runner) -> None:
        if runner.iter < runner.max_iters:  # It was stopped early, at a validation.
            scores = read_curves(Path(runner.work_dir)).metrics.get(runner.iter)
            if scores is not None:
                _append(runner, step=runner.iter, metrics=scores, of=runner.iter)
        self._draw(runner)

    def _draw_now_and_then(self, runner: Runner) -> None:
        if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_DRAWINGS:
            self._draw(runner)

    @master_only
    def _draw(self, runner: Runner) -> None:
        curves = read_curves(Path(runner.work_dir))
        self.picture = free_name(Path(runner.work_dir, "curves.png"))
        with writing(self.picture) as partial:
            draw_curves(curves, best_metric(runner, curves.score_names), partial)
        self._drawn_at = time.monotonic()


@master_only
def _append(runner: Runner, **entry: Any) -> None:
    append(Path(runner.work_dir), json.dumps(dict(of=runner.max_iters) | entry))


def _remind_of_scores(runner: Runner) -> None:
    """Give mmengine's hook for early stopping the earlier scores, since it saves no state."""
    history = [read_curves(Path(runner.work_dir)).metrics]
    broadcast_object_list(history)
    # A validation that the checkpoint does not know of is done again.
    is_validated = runner.message_hub.get_info(VALIDATED) == runner.iter
    for hook in (hook for hook in runner.hooks if isinstance(hook, EarlyStoppingHook)):
        for step, scores in sorted(history[0].items()):
            if (step < runner.iter or is_validated) and hook.monitor in ("auto", *scores):
                runner.train_loop.stop_training = False
                hook.after_val_epoch(runner, scores)
