"""Logs what data a run has, and keeps the list of the images that it holds out."""

from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...datasets.folders import HELD_OUT_FILE
from ...datasets.summary import members
from ...files import replacing
from ...tasks import TASKS
from ...tasks.data_summary import describe_data


class DataSummaryHook(Hook):
    # Before the hooks that read the data.
    priority = "VERY_HIGH"

    def before_train(self, runner: Runner) -> None:
        datasets = dict(train=runner.train_dataloader.dataset)
        if runner.val_loop is not None:
            datasets["val"] = runner.val_dataloader.dataset
        _log(runner, datasets)
        held_out = getattr(members(datasets["train"])[0], "held_out_images", None)
        if held_out and is_main_process():
            with replacing(Path(runner.work_dir, HELD_OUT_FILE)) as partial:
                partial.write_text("\n".join(held_out) + "\n", "utf-8", "replace")

    def before_test(self, runner: Runner) -> None:
        _log(runner, dict(test=runner.test_dataloader.dataset))


def _log(runner: Runner, datasets: dict[str, Any]) -> None:
    # A stock script may run a config of any other library.
    if task := TASKS.get(runner.cfg.get("default_scope")):
        runner.logger.info(describe_data(task, runner.cfg, datasets))
