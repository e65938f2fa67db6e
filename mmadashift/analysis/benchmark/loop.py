"""Times a whole training loop, loading included, beside the stock runner with the stock model."""

import copy
import gc
import json
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from prettytable import PrettyTable

from ...backbones.building import build_model
from ...backbones.stock_configs import has_our_backbone, stock_counterpart
from ...config.activation import choose_activation
from ...config.preparation import Prepared
from ...datasets.stand_ins import use_checked_types
from ...engine.precision import with_precision
from ...engine.terminal import only_our_warnings
from ...files import require_replaceable, write_text
from .loop_watch import LoopWatch, Timed
from .timing import describe_machine

Row = dict[str, Any]
_NOTE_ON_CPU = (
    "Without a card, launches are the calls of torch's operators, and waits are those that read "
    "a value.\nOurs reads its losses in each step here, and on a card only for the log."
)


def benchmark_loop(prepared: Prepared, seconds: float, file: Path) -> str:
    """Write the figures as JSON, and return the table."""
    require_replaceable(file)
    device, rows = torch.device(get_device()), []
    # The stock runs come first, since ours set strict mode and the allocator for the process.
    for name, build in (("stock", _stock_runner), ("ours", _our_runner)):
        for is_mixed in (False, True):
            row = dict(runner=name, precision="AMP" if is_mixed else "fp32")
            print("Timing {runner}, {precision}".format(**row), flush=True)
            with tempfile.TemporaryDirectory() as folder, only_our_warnings():
                runner = build(prepared, _for_timing(prepared.cfg, folder), is_mixed)
                rows.append(row | _figures(runner, seconds, device))
            del runner
            gc.collect()
    machine = describe_machine(device)
    write_text(file, json.dumps(dict(name=file.stem, machine=machine, rows=rows), indent=2))
    title = "{name}: {device}, {threads} threads, torch {torch}".format(name=file.stem, **machine)
    return "\n".join([title, format_table(rows), *([_NOTE_ON_CPU] if device.type == "cpu" else [])])


def format_table(rows: Sequence[Row]) -> str:
    stock = {row["precision"]: row["step"] for row in rows if row["runner"] == "stock"}
    table = PrettyTable(align="r")
    for row in rows:
        cells = {
            "run": "{runner}, {precision}".format(**row),
            "step ms": f"{1e3 * row['step']:.1f}",
            "vs stock": f"{stock[row['precision']] / row['step']:.2f}",
            **{
                name: f"{1e3 * row[name]:.1f}" for name in ("loader", "host", "card") if name in row
            },
            **{name: f"{row[name]:.0f}" for name in ("launches", "waits", "workers")},
            **({"replayed": f"{row['replayed']:.0%}"} if "card" in row else {}),
            "loader alone, images/s": f"{row['loader_images_per_second']:.0f}",
        }
        table.field_names = list(cells)
        table.add_row(list(cells.values()))
    return table.get_string()


def _for_timing(cfg: Config, folder: str) -> Config:
    """A run without end, scores or files, whose rate of 0 keeps its random weights in range."""
    cfg = copy.deepcopy(cfg)
    cfg.pop("notes_for_log", None)
    name = Path(folder).name
    cfg.work_dir, cfg.experiment_name, cfg.log_level = folder, name, "ERROR"
    cfg.visualizer = dict(type="Visualizer", name=name)
    cfg.test_cfg = cfg.test_dataloader = cfg.test_evaluator = cfg.recipe_length = None
    cfg.default_hooks = {**cfg.get("default_hooks", {}), "checkpoint": None}
    cfg.train_cfg["max_iters" if "max_iters" in cfg.train_cfg else "max_epochs"] = 10**6
    cfg.optim_wrapper.get("optimizer", {})["lr"] = 0.0
    for owner in (cfg.model, cfg.model.backbone):
        owner.pop("pretrained", None)
    return cfg


def _our_runner(prepared: Prepared, cfg: Config, is_mixed: bool) -> Runner:
    cfg.mixed_precision = is_mixed
    cfg.optim_wrapper = _without_amp(cfg.optim_wrapper)
    return RUNNERS.build(cfg)


def _stock_runner(prepared: Prepared, cfg: Config, is_mixed: bool) -> Runner:
    """With the config's own loader and schedule, in NCHW and outside strict mode."""
    choose_activation(cfg, "stock")
    if has_our_backbone(cfg.model):
        cfg.model.backbone = stock_counterpart(cfg.model, cfg.default_scope)
    prepared.task.use_stock_head(cfg)
    use_checked_types(cfg)
    wrapper = _without_amp(cfg.optim_wrapper)
    if is_mixed:  # mmengine's own refuses a CPU.
        has_card = get_device() == "cuda"
        wrapper = (
            dict(wrapper, type="AmpOptimWrapper") if has_card else with_precision(wrapper, True)
        )
    if not cfg.train_dataloader.get("num_workers"):
        cfg.train_dataloader.persistent_workers = False
    kept = """custom_hooks default_hooks default_scope env_cfg experiment_name log_level
    log_processor param_scheduler train_cfg train_dataloader visualizer work_dir"""
    return Runner(
        build_model(cfg),
        optim_wrapper=wrapper,
        randomness=dict(seed=0),
        **{key: cfg[key] for key in kept.split() if key in cfg},
    )


def _without_amp(wrapper: dict[str, Any]) -> dict[str, Any]:
    if wrapper.get("type") != "AmpOptimWrapper":
        return wrapper
    return {k: v for k, v in wrapper.items() if k not in ("type", "loss_scale", "dtype")}


def _figures(runner: Runner, seconds: float, device: torch.device) -> Row:
    watch = LoopWatch(seconds, has_card=device.type == "cuda")
    for hook in (watch, watch.end_of_step):
        runner.register_hook(hook)
    with suppress(Timed):
        runner.train()
    rate = watch.figures["images"] * _batches_per_second(runner.train_dataloader, seconds / 2)
    return watch.figures | dict(loader_images_per_second=rate)


def _batches_per_second(loader: Any, seconds: float) -> float:
    """Of the loader with nothing else to do, once its workers have started."""
    if hasattr(loader, "parcels"):
        loader.last_epoch = 0
    times: list[float] = []
    try:
        while True:
            for _ in getattr(loader, "parcels", loader.__iter__)():
                times.append(time.perf_counter())
                # The workers deliver their first batches together.
                timed = times[loader.num_workers :]
                if len(timed) > 2 * loader.num_workers + 1 and timed[-1] - timed[0] > seconds:
                    return (len(timed) - 1) / (timed[-1] - timed[0])
    finally:
        loader._iterator = None
