"""Scores 0 where a metric has found nothing to score."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner


class EmptyScoresHook(Hook):
    """A stock metric then reports nothing, and the log would repeat the scores before."""

    # Before the hook that hands the scores to the log.
    priority = "HIGHEST"

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        logged = (key for key in runner.message_hub.log_scalars if key.startswith("val/"))
        for name in (key.removeprefix("val/") for key in logged):
            if name not in ("time", "data_time") and "loss" not in name:
                metrics.setdefault(name, 0.0)
