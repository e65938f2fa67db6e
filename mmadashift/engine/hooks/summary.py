"""Says what a run is before it starts, and keeps the list of the images that it holds out."""

import logging
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner

from ...checkpoints.loading import pretrained_step
from ...config_parts import type_name
from ...datasets.earlier_runs import HELD_OUT_FILE
from ...datasets.summary import members
from ...files import write_text
from ...ops.fused.dispatch import say_if_unused
from ...tasks import TASKS
from ...tasks.data_summary import describe_data
from ..precision import precision_of

logger = logging.getLogger("mmadashift")


class SummaryHook(Hook):
    # Before the hooks that read the data.
    priority = "VERY_HIGH"

    def before_train(self, runner: Any) -> None:
        datasets = dict(train=runner.train_dataloader.dataset)
        if runner.val_loop is not None:
            datasets["val"] = runner.val_dataloader.dataset
        _say_data(runner, datasets)
        _say_model(runner)
        logger.info(runner.rate_in_words)
        _say_device(runner, precision_of(runner.optim_wrapper), runner.train_dataloader)
        _list_held_out(runner)
        self._first_step = runner.iter

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if runner.iter == self._first_step:
            say_if_unused()

    def before_test(self, runner: Runner) -> None:
        _say_data(runner, dict(test=runner.test_dataloader.dataset))
        _say_model(runner)
        precision = "mixed precision" if getattr(runner.test_loop, "fp16", False) else "fp32"
        _say_device(runner, precision, runner.test_dataloader)

    def after_test_iter(self, runner: Runner, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        if not batch_idx:
            say_if_unused()


def activation_of(model_cfg: Any) -> Any:
    return model_cfg.get("swap_cfg") or model_cfg.get("backbone", {}).get("act_cfg")


def _say_data(runner: Runner, datasets: dict[str, Any]) -> None:
    """First, since its table may fill the screen."""
    # A stock script may run a config of any other library.
    if task := TASKS.get(runner.cfg.get("default_scope")):
        logger.info(describe_data(task, runner.cfg, datasets))
        for split in datasets.keys() - {"train"}:
            task.add_class_table(getattr(runner, f"{split}_evaluator"))


def _say_model(runner: Runner) -> None:
    model, model_cfg = getattr(runner.model, "module", runner.model), runner.cfg.get("model", {})
    backbone = model_cfg.get("backbone") or {}
    parts = [type(getattr(model, "module", model)).__name__, type_name(backbone)]
    if activation := activation_of(model_cfg):
        settings = {} if isinstance(activation, str) else dict(activation)
        name = settings.pop("type", None) or settings.pop("scheme", None) or activation
        parts.append(f"{name} {settings or ''}".strip())
    count = sum(parameter.numel() for parameter in model.parameters())
    parts.append(f"{count / 1e6:.3g}M parameters")
    parts += ["averaged weights"] * any(isinstance(hook, EMAHook) for hook in runner.hooks)
    logger.info(f"Model: {', '.join(filter(None, parts))}")
    start = runner._load_from or pretrained_step(backbone).get("checkpoint")
    logger.info(f"Start: {start or model_cfg.get('pretrained') or 'random weights'}")


def _say_device(runner: Runner, precision: str, loader: Any) -> None:
    device = next(runner.model.parameters()).device
    parts = [torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()]
    parts += [f"{runner.world_size} processes"] * (runner.world_size > 1)
    parts += [f"threads: {torch.get_num_threads()}"] * (device.type == "cpu")
    parts.append(f"loader workers: {loader.num_workers}")
    logger.info(f"Device: {', '.join(parts)}, {precision}")
    logger.info(f"Log: {runner.logger.log_file}")


def _list_held_out(runner: Runner) -> None:
    splits = getattr(members(runner.train_dataloader.dataset)[0], "splits", None)
    if splits and splits.note and is_main_process():
        images = "".join(f"{record.image}\n" for record in splits.of("val"))
        write_text(Path(runner.work_dir, HELD_OUT_FILE), images)
