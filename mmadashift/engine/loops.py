"""mmengine's training loops, on packed batches and with our step."""

from typing import Any

from mmengine.hooks import DistSamplerSeedHook
from mmengine.runner import BaseLoop, EpochBasedTrainLoop, IterBasedTrainLoop

from .loading.parcels import opened
from .stepping.replays import Replays
from .stepping.step import step_for
from .users_hooks import users_hook_in

_BETWEEN_EPOCHS = "before_train_epoch after_train_epoch before_val after_val_epoch after_val"


def replays_of(runner: Any) -> Replays | None:
    """Those of a run that has started, if it has graphs."""
    return runner.train_loop.step.replays if isinstance(runner.train_loop, _Stepping) else None


class _Stepping(BaseLoop):
    _iter: int

    def run(self) -> Any:
        self.step = step_for(self.runner)
        self.dataloader.stacker = self.step.stacker
        try:
            model = super().run()
            if self.step.replays:
                self.step.replays.say_counts()
            return model
        finally:
            self.step.release()

    def _take_step(self, batch_idx: int, batch: Any) -> None:
        runner = self.runner
        # The libraries' hooks never look at a training batch, and a user's may also change it.
        shown = batch
        if users_hook_in(runner, "before_train_iter"):
            shown = batch = opened(batch)
        runner.call_hook("before_train_iter", batch_idx=batch_idx, data_batch=shown)
        outputs = self.step(batch)
        if users_hook_in(runner, "after_train_iter"):
            shown = opened(batch)
        runner.call_hook("after_train_iter", batch_idx=batch_idx, data_batch=shown, outputs=outputs)
        self._iter += 1


class EpochLoop(_Stepping, EpochBasedTrainLoop):
    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        self.dataloader.last_epoch = self.max_epochs - 1 if self._can_load_ahead() else 0
        for batch_idx, batch in enumerate(self.dataloader.parcels()):
            self.run_iter(batch_idx, batch)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def run_iter(self, idx: int, data_batch: Any) -> None:
        self._take_step(idx, data_batch)

    def _can_load_ahead(self) -> bool:
        """Whether the next epoch's order is known. A user's hook might change the sampler."""
        has_seeds = any(isinstance(hook, DistSamplerSeedHook) for hook in self.runner.hooks)
        return has_seeds and not users_hook_in(self.runner, _BETWEEN_EPOCHS)


class StepLoop(_Stepping, IterBasedTrainLoop):
    def run_iter(self, data_batch: Any) -> None:
        self._take_step(self._iter, data_batch)
