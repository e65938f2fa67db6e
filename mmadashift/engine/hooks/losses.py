"""Reads the steps' losses from the device several at a time, since each reading waits for it."""

from typing import Any

from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.runner import Runner
from torch import Tensor


class LossReaderHook(RuntimeInfoHook):
    """Our runner uses it in place of RuntimeInfoHook, which reads them in every step.

    Other hooks get them through `after_losses(runner, losses)`, by step counted from 1.
    """

    def __init__(self) -> None:
        self._unread: dict[int, dict[str, Any]] = {}
        self._has_read = False

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        outputs = {
            k: v.detach() if isinstance(v, Tensor) else v for k, v in (outputs or {}).items()
        }
        self._unread[runner.iter + 1] = outputs
        loggers = [hook for hook in runner.hooks if isinstance(hook, LoggerHook)]
        is_logged = any(
            self.every_n_inner_iters(batch_idx, hook.interval)
            or self.every_n_train_iters(runner, hook.interval_exp_name)
            or self.end_of_epoch(runner.train_dataloader, batch_idx)
            for hook in loggers
        )
        is_due = is_logged or not loggers or not self._has_read or self.is_last_train_iter(runner)
        if is_due or not any(map(would_wait, outputs.values())):
            self.read(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        self.read(runner)

    def before_val(self, runner: Runner) -> None:
        self.read(runner)
        super().before_val(runner)

    def read(self, runner: Runner) -> None:
        unread, self._unread, self._has_read = self._unread, {}, True
        for outputs in unread.values():
            for name, value in outputs.items():
                runner.message_hub.update_scalar(f"train/{name}", value)
        if losses := {step: float(each["loss"]) for step, each in unread.items() if "loss" in each}:
            runner.call_hook("after_losses", losses=losses)


def would_wait(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_cpu
