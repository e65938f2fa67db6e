"""Runs PWLU's warm-up. Our runner adds this hook by itself."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...activations.baselines.pwlu import PWLU


class PWLUWarmUpHook(Hook):
    """Lets each new PWLU track its input for the first epochs, then aligns it."""

    def before_train(self, runner: Runner) -> None:
        steps_per_epoch = len(runner.train_dataloader)
        self._last_steps = {
            layer: min(layer.warmup_epochs * steps_per_epoch, runner.max_iters // 10)
            for layer in runner.model.modules()
            if isinstance(layer, PWLU) and layer.heights.requires_grad and not layer.is_aligned
        }

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for layer, last_step in list(self._last_steps.items()):
            layer.is_warming_up = True
            if runner.iter >= last_step:
                layer.align()
                del self._last_steps[layer]
