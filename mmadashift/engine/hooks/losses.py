"""Reads the steps' losses from the device several at a time, since each reading waits for it."""

from typing import Any

import torch
from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.runner import Runner
from torch import Tensor

_LONGEST_HISTORY = 100_000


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
        unread = dict(zip(self._unread, on_host(list(self._unread.values())), strict=True))
        self._unread, self._has_read = {}, True
        for outputs in unread.values():
            for name, value in outputs.items():
                runner.message_hub.update_scalar(f"train/{name}", value)
        # mmengine copies a scalar's whole history, of up to a million values, to add one.
        if runner.iter > _LONGEST_HISTORY and not runner.log_processor.custom_cfg:
            for history in runner.message_hub.log_scalars.values():
                history.max_length = _LONGEST_HISTORY
        if losses := {step: float(each["loss"]) for step, each in unread.items() if "loss" in each}:
            runner.call_hook("after_losses", losses=losses)


def on_host(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Replace the device's single values by numbers, with one wait for all."""
    tensors = [v for each in records for v in each.values() if would_wait(v) and v.numel() == 1]
    if not tensors:
        return records
    values = torch.cat([each.reshape(1).float() for each in tensors]).tolist()
    numbers = dict(zip(map(id, tensors), values, strict=True))
    return [{name: numbers.get(id(v), v) for name, v in each.items()} for each in records]


def would_wait(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_cpu
