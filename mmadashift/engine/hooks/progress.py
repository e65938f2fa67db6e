"""Shows a run's progress and scores where the terminal does not get mmengine's log."""

import sys
from collections.abc import Mapping
from numbers import Real
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner

from ...progress import progress
from ..terminal import say

_BAR = "{desc} |{bar}| step {n:,} of {total:,}{postfix}, {remaining} left"
_LOSS_WINDOW = 20


class ProgressHook(Hook):
    # After the hooks that log a step, and before those that remark on a validation.
    priority = "LOW"

    def __init__(self) -> None:
        self._training: Any = None
        self._scoring: Any = None

    @master_only
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        is_first = self._training is None
        if is_first:
            # From here, since the first step compiles kernels and would spoil the time left.
            self._training = progress(
                None,
                "",
                sys.stdout,
                total=runner.max_iters,
                initial=runner.iter + 1,
                bar_format=_BAR,
                miniters=1,
                smoothing=0,
                delay=sys.float_info.min,
            )
        bar = self._training
        bar.set_description_str(_place(runner, runner.epoch + 1) or "Training", refresh=False)
        if losses := runner.message_hub.log_scalars.get("train/loss"):
            bar.set_postfix_str(f"loss {losses.mean(_LOSS_WINDOW):.4g}", refresh=False)
        if is_first:
            bar.refresh()
        else:
            bar.update()

    @master_only
    def before_val_epoch(self, runner: Runner) -> None:
        self._scoring = progress(None, "Validating", sys.stdout, total=len(runner.val_dataloader))

    @master_only
    def before_test_epoch(self, runner: Runner) -> None:
        self._scoring = progress(None, "Testing", sys.stdout, total=len(runner.test_dataloader))

    @master_only
    def after_val_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._scoring.update()
        if self._scoring.n == self._scoring.total:
            self._scoring.close()

    after_test_iter = after_val_iter

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        place = _place(runner, runner.epoch) or f"Step {runner.iter:,}"
        say(f"{place}, validation: {_listed(metrics)}")

    @master_only
    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        say(f"Scores: {_listed(metrics)}")

    def close(self) -> None:
        for bar in (self._scoring, self._training):
            if bar is not None:
                bar.close()


def _place(runner: Runner, epoch: int) -> str:
    by_step = isinstance(runner.train_loop, IterBasedTrainLoop)
    return "" if by_step else f"Epoch {epoch} of {runner.max_epochs}"


def _listed(metrics: Mapping[str, Any]) -> str:
    # COCO gives -1 where there is no object of a size.
    scores = {name: value for name, value in metrics.items() if isinstance(value, Real)}
    shown = (f"{name} {float(value):.4g}" for name, value in scores.items() if value != -1)
    return ", ".join(shown) or "none"
