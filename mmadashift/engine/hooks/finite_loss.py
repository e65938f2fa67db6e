"""Stops a run that has diverged, before its checkpoints replace good ones."""

import logging
import math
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
        modules = runner.model.modules() if self._has_scaler else ()
        self._norms = [each for each in modules if hasattr(each, "running_mean")]
        self._saved = _joined(self._statistics())

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if not batch_idx:  # Hooks may have changed them since the last step.
            self._saved = _joined(self._statistics())

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if (statistics := self._statistics()) and "loss" in (outputs or {}):
            # Chosen on the device, since to ask it would wait for it.
            self._saved = torch.where(outputs["loss"].isfinite(), _joined(statistics), self._saved)
            torch._foreach_copy_(statistics, self._saved.split([len(each) for each in statistics]))

    def after_losses(self, runner: Runner, losses: dict[int, float]) -> None:
        for step, loss in losses.items():
            if math.isfinite(loss):
                self._skipped = 0
                continue
            finding = f"The loss is {loss} at step {step}"
            if not self._has_scaler:
                raise InputError(f"{finding}, {_STOPPED}")
            if self._skipped == MOST_SKIPPED_IN_A_ROW:
                raise InputError(f"{finding}, as in the {self._skipped} steps before, {_STOPPED}")
            self._skipped += 1
            require_finite_weights(runner.model)
            logger.warning(f"{finding}, which mixed precision skips.")

    def _statistics(self) -> list[Tensor]:
        buffers = (b for norm in self._norms for b in norm.buffers(recurse=False))
        return [each.view(-1) for each in buffers if each.is_floating_point()]


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat(tensors or [torch.empty(0)])


def require_finite_weights(model: nn.Module) -> None:
    """The last step before a checkpoint can ruin them after a finite loss."""
    for name, value in model.state_dict().items():
        if isinstance(value, Tensor) and value.is_floating_point() and not value.isfinite().all():
            raise InputError(f"{name} is not finite, {_STOPPED}")
