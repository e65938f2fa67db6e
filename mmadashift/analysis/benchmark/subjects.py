"""A benchmark from start to end: of one site, or of a config's model."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from ...config.preparation import Prepared
from ...files import require_replaceable, write_text, writing
from .report import format_table, save_plot, summarise
from .timing import copy_bandwidth, describe_machine, measure
from .workloads import Setting, Workload, model_workload, site_workload

# The fewest reads and writes of a map that BatchNorm and any activation need: without a
# shortcut, and with one.
_LEAST_PASSES = dict(training=(8, 10), inference=(2, 3))


class Subject(NamedTuple):
    shape: tuple[int, ...]
    # Takes `stock`, and makes the workload.
    build: Callable[..., Workload]
    # For each phase: the time that its passes over memory would take at the speed of a copy.
    seconds_at_copy_speed: dict[str, float]


def site_subject(scheme: str, shape: tuple[int, ...], shortcut: bool, setting: Setting) -> Subject:
    x = setting.random(shape, setting.dtype)
    seconds_per_pass = x.nbytes / copy_bandwidth(x)
    least = {phase: passes[shortcut] * seconds_per_pass for phase, passes in _LEAST_PASSES.items()}
    return Subject(shape, partial(site_workload, scheme, shape, shortcut, setting), least)


def model_subject(
    prepared: Prepared, batch_size: int | None, size: Sequence[int] | None, setting: Setting
) -> Subject:
    cfg, usual = prepared.cfg, prepared.task.benchmark_input
    # As in training: on CUDA it changes which convolutions run.
    torch.use_deterministic_algorithms(cfg.get("randomness", {}).get("deterministic", False))
    batch_size = batch_size or (
        usual.cpu_batch if setting.device.type == "cpu" else usual.gpu_batch
    )
    shape = (batch_size, cfg.model.backbone.get("in_channels", 3), *(size or usual.size))
    return Subject(shape, partial(model_workload, cfg, shape, setting), {})


def benchmark(
    subject: Subject, setting: Setting, variants: Sequence[str], rounds: int, stem: Path
) -> str:
    """Write `stem`.json and `stem`.png, and return the table."""
    figures, plot = Path(f"{stem}.json"), Path(f"{stem}.png")
    require_replaceable(figures, plot)
    results = measure(subject.build, variants, rounds)
    rows = summarise(results, subject.shape[0], subject.seconds_at_copy_speed)
    machine = describe_machine(setting.device)
    title = "{name}: {device}, {threads} threads, torch {torch}".format(name=stem.name, **machine)
    record = dict(name=stem.name, machine=machine, shape=subject.shape, rows=rows)
    write_text(figures, json.dumps(record, indent=2))
    with writing(plot) as partial:
        save_plot(rows, title, partial)
    return f"{title}\n{format_table(rows)}"
