"""Stops a run that has diverged, before its checkpoints replace good ones."""

import logging
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn

from ...errors import InputError

logger = logging.getLogger("mmadashift")
MOST_SKIPPED_IN_A_ROW = 20
_STOPPED = (
    "so training has stopped. Earlier checkpoints are untouched. Lower --lr, or clip the "
    "gradients with --cfg-options 'optim_wrapper.clip_grad=dict(max_norm=10)'."
)


class FiniteLossHook(Hook):
    """Under mixed precision the scaler skips a step that overflows, and the run goes on."""

    priority = "HIGHEST"

    def before_train(self, runner: Runner) -> None:
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        self._has_scaler = scaler is not None and scaler.is_enabled()
        self._skipped = 0
        # The scaler guards the weights alone, and an overflow reaches the running statistics too.
        self._norms = [m for m in runner.model.modules() if hasattr(m, "running_mean")]
        self._saved = [each.clone() for each in self._statistics()]

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self._saved:
            torch._foreach_copy_(self._saved, self._statistics())

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        loss = (outputs or {}).get("loss")
        if loss is None or loss.isfinite():
            self._skipped = 0
            return
        finding = f"The loss is {loss.item()} at step {runner.iter + 1}"
        if not self._has_scaler:
            raise InputError(f"{finding}, {_STOPPED}")
        if self._skipped == MOST_SKIPPED_IN_A_ROW:
            raise InputError(f"{finding}, as in the {self._skipped} steps before, {_STOPPED}")
        self._skipped += 1
        if self._saved:
            torch._foreach_copy_(self._statistics(), self._saved)
        require_finite_weights(runner.model)
        logger.warning(f"{finding}, which mixed precision skips.")

    def _statistics(self) -> list[Tensor]:
        buffers = (b for norm in self._norms for b in norm.buffers(recurse=False))
        return [each for each in buffers if each.is_floating_point()] if self._has_scaler else []


def require_finite_weights(model: nn.Module) -> None:
    """The last step before a checkpoint can ruin them after a finite loss."""
    for name, value in model.state_dict().items():
        if isinstance(value, Tensor) and value.is_floating_point() and not value.isfinite().all():
            raise InputError(f"{name} is not finite, {_STOPPED}")
