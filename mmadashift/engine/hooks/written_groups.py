"""Keeps an optimiser's groups in checkpoints as the config wrote them."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..optimizers.groups import MergedGroups


class WrittenGroupsHook(Hook):
    """Our runner adds it when it merges the groups."""

    priority = "HIGHEST"

    def __init__(self, groups: MergedGroups) -> None:
        self.groups = groups

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        _translate(checkpoint, self.groups.as_written, self.groups.schedule_as_written)

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner.resumption:
            _translate(checkpoint, self.groups.as_merged, self.groups.schedule_as_merged)


def _translate(checkpoint: dict[str, Any], of_optimizer: Any, of_scheduler: Any) -> None:
    if "optimizer" in checkpoint:
        checkpoint["optimizer"] = of_optimizer(checkpoint["optimizer"])
    if "param_schedulers" in checkpoint:
        checkpoint["param_schedulers"] = list(map(of_scheduler, checkpoint["param_schedulers"]))
