"""Trains a config for a few steps twice, and once with an interruption, and compares every step."""

import copy
import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch import Tensor

from ..engine.loading.parcels import opened
from ..engine.loops import replays_of
from ..errors import InputError

# For each step, a digest of each tensor: the batch, the losses, and the weights after it.
Trace = dict[int, dict[str, str]]


_CAUSES = dict(
    batch="The data differ. Look for a transform or sampler with a random generator of its own.",
    output="The batch was the same. Look for a layer or a start with randomness of its own.",
    model="The losses were the same. Look at the backward pass, the optimiser and the hooks.",
)


class _Stop(Exception):
    pass


class _TraceHook(Hook):
    # After the checkpoint of the same step.
    priority = "LOWEST"

    def __init__(self, last_step: int) -> None:
        self.last_step = last_step
        self.trace: Trace = {}

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self.trace[runner.iter + 1] = dict(_digests("batch", opened(data_batch)))

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        for name, values in (("output", outputs), ("model", model.state_dict())):
            self.trace[runner.iter + 1].update(_digests(name, values))
        if runner.iter + 1 == self.last_step:
            raise _Stop


def verify(cfg: Config, steps: int, say: Callable[[str], None]) -> int:
    """Raise at the first difference. Returns the number of steps, which a short run may lower."""
    if cfg.get("randomness", {}).get("seed") is None:
        raise InputError("This config has no seed, so its runs differ. Set randomness.seed.")
    with tempfile.TemporaryDirectory(prefix="verify") as folder:
        say(f"Training {steps} steps.")
        expected, graphs = _run(cfg, Path(folder, "first"), steps)
        steps = len(expected)
        say("Training them again.")
        _compare("A second run", expected, trace_run(cfg, Path(folder, "second"), steps))
        if graphs:
            say(f"Training them without CUDA graphs, of which the first run captured {graphs}.")
            eager = copy.deepcopy(cfg)
            eager.cuda_graphs = False
            _compare(
                "A run without graphs", expected, trace_run(eager, Path(folder, "eager"), steps)
            )
        if steps < 2:
            raise InputError("The whole run has one step, so it cannot be interrupted.")
        say(f"Stopping after step {steps // 2}, and resuming.")
        resumed = trace_run(cfg, Path(folder, "resumed"), steps // 2)
        resumed |= trace_run(cfg, Path(folder, "resumed"), steps, resume=True)
        _compare(f"A run resumed after step {steps // 2}", expected, resumed)
    return steps


def trace_run(cfg: Config, work_dir: Path, last_step: int, *, resume: bool = False) -> Trace:
    """Train up to `last_step` under the config's own schedule, and leave a checkpoint there."""
    return _run(cfg, work_dir, last_step, resume)[0]


def _run(cfg: Config, work_dir: Path, last_step: int, resume: bool = False) -> tuple[Trace, int]:
    """Also returns the number of graphs that were captured."""
    cfg = copy.deepcopy(cfg)
    name = f"{work_dir.parent.name}_{work_dir.name}_{last_step}"
    cfg.work_dir, cfg.experiment_name, cfg.resume = str(work_dir), name, resume
    cfg.load_from = None if resume else cfg.get("load_from")
    # Nothing goes to the config's own folders or logging services.
    cfg.log_level, cfg.visualizer = "WARNING", dict(type="Visualizer", name=name)
    cfg.brief_terminal = True
    checkpoint = dict(type="CheckpointHook", by_epoch=False, interval=last_step)
    cfg.default_hooks = {**cfg.get("default_hooks", {}), "checkpoint": checkpoint}
    runner, hook = RUNNERS.build(cfg), _TraceHook(last_step)
    runner.register_hook(hook)
    with suppress(_Stop):
        runner.train()
    replays = replays_of(runner)
    return hook.trace, replays.captured if replays else 0


def _compare(subject: str, expected: Trace, actual: Trace) -> None:
    for step, digests in expected.items():
        for name, digest in digests.items():
            if actual.get(step, {}).get(name) != digest:
                cause = _CAUSES[name.partition(".")[0]]
                raise InputError(f"{subject} first differs at step {step}, in {name}. {cause}")


def _digests(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Tensor):
        content = value.detach().cpu().contiguous().flatten().view(torch.uint8)
        yield name, hashlib.sha1(content.numpy().data).hexdigest()
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _digests(f"{name}.{key}", item)
