"""Makes each step depend on the run's seed and the step's number alone, so that resume is exact."""

import itertools
from typing import Any

import torch
from mmengine.dist import broadcast, gather_object, get_rank, get_world_size
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner

from ...datasets.random_state import seed_host
from ..loading.loader import PackingLoader, Position
from ..loops import StepLoop
from ..seeds import STEPPING, derive_seed

# The step of the latest validation, among the facts that checkpoints keep.
VALIDATED = "last_validated_iter"


class RepeatabilityHook(Hook):
    """Our runner adds it, and asks it for the state that mmengine's checkpoints lack."""

    priority = "HIGHEST"

    def __init__(self, loader: PackingLoader, run_seed: int) -> None:
        self.loader, self.first_seed = loader, run_seed
        self.skipped = 0
        self._epoch_start = (-1, 0)

    def before_train(self, runner: Runner) -> None:
        # A resumed run adopts its checkpoint's seed, after the sampler was built.
        if getattr(self.loader.index_sampler, "seed", None) == self.first_seed:
            self.loader.index_sampler.seed = runner.seed

    def before_train_epoch(self, runner: Runner) -> None:
        loop = runner.train_loop
        if isinstance(loop, IterBasedTrainLoop):
            self.loader.position = Position(runner.seed, None, runner.iter)
            # The loop discards one batch for each earlier step. These cost nothing to load.
            blanks = itertools.repeat(None, runner.iter)
            batches = self.loader.parcels() if isinstance(loop, StepLoop) else self.loader
            loop.dataloader_iterator = itertools.chain(blanks, batches)
        else:
            self.loader.position = Position(runner.seed, runner.epoch, self.skipped)
            self._epoch_start, self.skipped = (runner.epoch, runner.iter - self.skipped), 0

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        seed = derive_seed(runner.seed, STEPPING, runner.iter)
        seed_host(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)

    def before_val(self, runner: Runner) -> None:
        _share_buffers(runner)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        runner.message_hub.update_info(VALIDATED, runner.iter)

    def after_train(self, runner: Runner) -> None:
        _share_buffers(runner)

    def collect_state(self, runner: Runner, meta: dict[str, Any]) -> dict[str, Any]:
        """Call this on every rank. `meta` has the checkpoint's epoch and iter."""
        _share_buffers(runner)
        epoch, first_step = self._epoch_start
        state = dict(steps_into_epoch=meta["iter"] - first_step if meta["epoch"] == epoch else 0)
        if meta["iter"] % getattr(runner.optim_wrapper, "_accumulative_counts", 1):
            parameters = runner.model.parameters()
            gradients = [None if p.grad is None else p.grad.cpu() for p in parameters]
            state["gradients_by_rank"] = gather_object(gradients)
        return state

    def restore_state(self, runner: Runner, state: dict[str, Any]) -> None:
        self.skipped = state.get("steps_into_epoch", 0)
        by_rank = state.get("gradients_by_rank", [])
        if len(by_rank) == get_world_size():
            for parameter, gradient in zip(
                runner.model.parameters(), by_rank[get_rank()], strict=True
            ):
                parameter.grad = None if gradient is None else gradient.to(parameter.device)


class OwedValidationHook(Hook):
    """A checkpoint is written before its validation. A run resumed from it does that first."""

    priority = "LOWEST"

    def __init__(self, repeatability: RepeatabilityHook) -> None:
        self.repeatability = repeatability

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        is_done = runner.message_hub.get_info(VALIDATED) == runner.iter
        if not runner.iter or is_done or self.repeatability.skipped or runner.val_loop is None:
            return
        by_step = isinstance(loop, IterBasedTrainLoop)
        now, last = (
            (runner.iter, runner.max_iters) if by_step else (runner.epoch, runner.max_epochs)
        )
        loop._decide_current_val_interval()
        if now >= loop.val_begin and (now % loop.val_interval == 0 or now == last):
            runner.val_loop.run()


def _share_buffers(runner: Runner) -> None:
    """Give every rank the running statistics of rank 0, which are those that get saved."""
    for buffer in runner.model.buffers() if runner.distributed else ():
        broadcast(buffer)
