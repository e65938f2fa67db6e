"""Stops a run that has diverged, before its checkpoints replace good ones."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn

from ...errors import InputError

_STOPPED = (
    "so training has stopped. Earlier checkpoints are untouched. Lower the learning rate, "
    "lengthen the warm-up or set optim_wrapper.clip_grad.max_norm."
)


class FiniteLossHook(Hook):
    priority = "HIGHEST"

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        loss = (outputs or {}).get("loss")
        if loss is not None and not loss.isfinite():
            raise InputError(f"The loss is {loss.item()} at step {runner.iter + 1}, {_STOPPED}")


def require_finite_weights(model: nn.Module) -> None:
    """The last step before a checkpoint can ruin them after a finite loss."""
    for name, value in model.state_dict().items():
        if value.is_floating_point() and not value.isfinite().all():
            raise InputError(f"{name} is not finite, {_STOPPED}")
