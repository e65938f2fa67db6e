"""Keeps mmengine's averaged copy of a model in step with buffers that are filled late."""

from typing import Any

from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner


class LateBuffersHook(Hook):
    """The copy is made before the data is read, and pairs the buffers by their order.

    A loss gets its class weights after that.
    """

    priority = "VERY_HIGH"

    def before_train(self, runner: Runner) -> None:
        self._first_step = runner.iter

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if runner.iter == self._first_step:
            self.before_val(runner)

    def before_val(self, runner: Runner) -> None:
        for hook in (hook for hook in runner.hooks if isinstance(hook, EMAHook)):
            averaged = hook.ema_model
            for source, copy in zip(
                hook.src_model.modules(), averaged.module.modules(), strict=True
            ):
                for name, buffer in source.named_buffers(recurse=False):
                    if getattr(copy, name, None) is None:
                        setattr(copy, name, buffer.clone())
            if averaged.update_buffers:
                averaged.avg_parameters = averaged.module.state_dict()
