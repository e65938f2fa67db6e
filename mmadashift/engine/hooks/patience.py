"""mmengine's early stopping, on the score that the best checkpoint is chosen by."""

from typing import Any

from mmengine.hooks import EarlyStoppingHook
from mmengine.runner import Runner

from ...errors import InputError
from .checkpoint import best_metric, checkpoint_hook

# mmengine would count an equal score as a better one.
_LEAST_GAIN = 1e-6


class PatienceHook(EarlyStoppingHook):
    """`--patience` adds it."""

    def __init__(self, patience: int) -> None:
        super().__init__("auto", "greater", _LEAST_GAIN, patience=patience)

    def after_val_epoch(self, runner: Runner, metrics: Any) -> None:
        if self.monitor == "auto" and metrics:
            if not (name := best_metric(runner, list(metrics))):
                raise InputError(
                    f"--patience cannot tell which of {', '.join(metrics)} to watch. Name it with "
                    "--cfg-options default_hooks.checkpoint.save_best=NAME."
                )
            keeper = checkpoint_hook(runner)
            rule = (keeper and keeper.save_best and keeper.rules[0]) or "greater"
            super().__init__(name, rule, _LEAST_GAIN, patience=self.patience)
        if metrics:
            super().after_val_epoch(runner, metrics)
