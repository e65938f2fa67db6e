"""Trains a config for a few steps twice, and once with an interruption, and compares every step."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch import Tensor

# For each step, a digest of each tensor: the batch, the losses, and the weights after it.
Trace = dict[int, dict[str, str]]


class Difference(NamedTuple):
    step: int
    tensor: str


class _Stop(Exception):
    pass


class _TraceHook(Hook):
    # After the checkpoint of the same step.
    priority = "LOWEST"

    def __init__(self, last_step: int) -> None:
        self.last_step = last_step
        self.trace: Trace = {}

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self.trace[runner.iter + 1] = dict(_digests("batch", data_batch))

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        for name, values in (("output", outputs), ("model", model.state_dict())):
            self.trace[runner.iter + 1].update(_digests(name, values))
        if runner.iter + 1 == self.last_step:
            raise _Stop


def trace_run(cfg: Config, work_dir: Path, last_step: int, *, resume: bool = False) -> Trace:
    """Train up to `last_step` under the config's own schedule, and leave a checkpoint there."""
    cfg = copy.deepcopy(cfg)
    name = f"{work_dir.parent.name}_{work_dir.name}_{last_step}"
    cfg.work_dir, cfg.experiment_name, cfg.resume = str(work_dir), name, resume
    cfg.load_from = None if resume else cfg.get("load_from")
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    # Nothing goes to the config's own folders or logging services.
    cfg.log_level, cfg.visualizer = "WARNING", dict(type="Visualizer", name=name)
    checkpoint = dict(type="CheckpointHook", by_epoch=False, interval=last_step)
    cfg.default_hooks = {**cfg.get("default_hooks", {}), "checkpoint": checkpoint}
    runner, hook = RUNNERS.build(cfg), _TraceHook(last_step)
    runner.register_hook(hook)
    with suppress(_Stop):
        runner.train()
    return hook.trace


def first_difference(expected: Trace, actual: Trace) -> Difference | None:
    for step, digests in expected.items():
        for name, digest in digests.items():
            if actual.get(step, {}).get(name) != digest:
                return Difference(step, name)
    return None


def _digests(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Tensor):
        content = value.detach().cpu().contiguous().flatten().view(torch.uint8)
        yield name, hashlib.sha1(content.numpy().data).hexdigest()
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _digests(f"{name}.{key}", item)
