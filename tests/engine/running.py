"""Whole runs in this process, with a place to stop them."""

import contextlib
import copy

from mmengine.hooks import Hook
from mmengine.registry import RUNNERS, init_default_scope

from ..tiny import forget_earlier_runs


class Interrupt(Hook):
    """Stops a run as it is about to take this step, counted from 0."""

    def __init__(self, step):
        self.step = step

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.step:
            raise KeyboardInterrupt


def build_runner(project, options=(), work_dir="work", hooks=()):
    cfg = project.whole_config(**dict(copy.deepcopy(options), work_dir=work_dir))
    init_default_scope(cfg.default_scope)
    forget_earlier_runs()
    runner = RUNNERS.build(cfg)
    for hook in hooks:
        runner.register_hook(hook)
    return runner


def train(project, options=(), work_dir="work", hooks=()):
    """Returns the final weights and the last value of each validation metric."""
    runner = build_runner(project, options, work_dir, hooks)
    with contextlib.suppress(KeyboardInterrupt):
        runner.train()
    scalars = runner.message_hub.log_scalars
    metrics = {
        k: v.current() for k, v in scalars.items() if k.startswith("val/") and "time" not in k
    }
    return runner.model.state_dict(), metrics
