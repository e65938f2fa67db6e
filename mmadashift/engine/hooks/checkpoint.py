"""mmengine's checkpoint hook, except that nothing is deleted until its successor is whole."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from ...checkpoints.plain import plain
from ...checkpoints.work_dir import POINTER, RESUME_ADVICE
from ...errors import InputError
from ...files import replacing
from ...tasks import USUAL_METRICS

logger = logging.getLogger("mmadashift")


class SafeCheckpointHook(CheckpointHook):
    """Our runner uses it wherever a config names CheckpointHook.

    Unless `save_best` says otherwise, it keeps the best checkpoint by the task's usual score.
    """

    def __init__(self, **options: Any) -> None:
        self.chooses_metric = "save_best" not in options
        if self.chooses_metric:
            options.update(save_best="auto", rule="greater")
        try:
            super().__init__(**options)
        except (KeyError, ValueError) as error:
            raise InputError(
                f"default_hooks.checkpoint cannot keep the best checkpoint: {error}"
            ) from error

    def metric_among(self, names: Sequence[str]) -> str | None:
        """The score that the best checkpoint is chosen by; the first, if there are several."""
        if not self.save_best:
            return None
        if "auto" not in self.key_indicators:
            return self.key_indicators[0]
        return _main_score(names) if self.chooses_metric else next(iter(names), None)

    def best(self, runner: Runner) -> tuple[float, str] | None:
        """The best score so far, and its file."""
        ending = f"_{self.key_indicators[0]}" * (len(self.key_indicators) > 1)
        if not (recorded := runner.message_hub.get_info(f"best_ckpt{ending}")):
            return None
        # A moved or copied work folder has outdated the path.
        beside = self.file_backend.join_path(self.out_dir, Path(recorded).name)
        file = beside if self.file_backend.isfile(beside) else recorded
        return runner.message_hub.get_info(f"best_score{ending}"), file

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict[str, Any]) -> None:
        expired = []
        if self.max_keep_ckpts > 0:
            steps = [kept for kept in self.keep_ckpt_ids if kept != step] + [step]
            expired = steps[: -self.max_keep_ckpts]
            self.keep_ckpt_ids.clear()
            self.keep_ckpt_ids.extend(steps)
            runner.message_hub.update_info("keep_ckpt_ids", list(self.keep_ckpt_ids))
        self.last_ckpt = self._path_of(step)
        runner.message_hub.update_info("last_ckpt", self.last_ckpt)
        options = dict(
            file_client_args=self.file_client_args,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            by_epoch=self.by_epoch,
            backend_args=self.backend_args,
        )
        name = self.filename_tmpl.format(step)
        runner.save_checkpoint(self.out_dir, name, meta=meta, **options, **self.args)
        if is_main_process():
            with replacing(Path(runner.work_dir, POINTER), RESUME_ADVICE) as partial:
                partial.write_text(self.last_ckpt)
        self._remove([self._path_of(each) for each in expired])

    def _save_best_checkpoint(self, runner: Runner, metrics: dict[str, float]) -> None:
        if not (name := self.metric_among(list(metrics))):
            return
        if "auto" in self.key_indicators:
            self._init_rule(self.rules, [name])
        # mmengine deletes the best checkpoints that it knows of before it writes better ones.
        before = self._swap_best_paths(dict.fromkeys(self.key_indicators))
        super()._save_best_checkpoint(runner, metrics)
        new = self._swap_best_paths({}).values()
        pairs = list(zip(before.values(), new, strict=True))
        paths = [better or old for old, better in pairs]
        self._swap_best_paths(dict(zip(self.key_indicators, paths, strict=True)))
        if paths[0] and is_main_process():
            _point_to(Path(self.out_dir, Path(paths[0]).name))
        # A copied work folder's checkpoint still names the files of the original.
        replaced = [old for old, better in pairs if old and better and old != better]
        self._remove([self.file_backend.join_path(self.out_dir, Path(p).name) for p in replaced])

    def _swap_best_paths(self, paths: dict[str, Any]) -> dict[str, Any]:
        """mmengine keeps one path in one attribute, and several in another."""
        if len(self.key_indicators) > 1:
            before, self.best_ckpt_path_dict = self.best_ckpt_path_dict, paths  # type: ignore[has-type]
            return before
        before = {self.key_indicators[0]: self.best_ckpt_path}  # type: ignore[has-type]
        self.best_ckpt_path = next(iter(paths.values()), None)
        return before

    def _path_of(self, step: int) -> str:
        return self.file_backend.join_path(self.out_dir, self.filename_tmpl.format(step))

    def _remove(self, paths: list[str]) -> None:
        for path in paths if is_main_process() else ():
            if self.file_backend.isfile(path):
                self.file_backend.remove(path)


def _point_to(best: Path) -> None:
    """Give the best checkpoint a name that scripts can rely on, unless a user's file has it."""
    link = best.with_name("best.pth")
    is_ours = link.is_symlink() and str(link.readlink()).startswith("best_")
    if not best.is_file():  # It is in an object store.
        return
    if os.path.lexists(link) and not is_ours:
        logger.warning(f"{link} is not our link, so it stays as it is. The best is {best.name}.")
        return
    # Not every file system has links, and the checkpoint itself is what counts.
    with suppress(OSError):
        link.unlink(missing_ok=True)
        link.symlink_to(best.name)


class PlainContentHook(Hook):
    """Whatever we write, we can open."""

    # After the hooks that add to a checkpoint.
    priority = "LOWEST"

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get("param_schedulers", [])
        for states in saved.values() if isinstance(saved, dict) else [saved]:
            # The scheduler that is built on resume has its functions already.
            states[:] = [{k: v for k, v in each.items() if not callable(v)} for each in states]
        checkpoint.update(plain(checkpoint))


def checkpoint_hook(runner: Runner) -> SafeCheckpointHook | None:
    return next((hook for hook in runner.hooks if isinstance(hook, SafeCheckpointHook)), None)


def best_metric(runner: Runner, names: Sequence[str]) -> str | None:
    """The score that a run is judged by, of those that its validation reports."""
    hook = checkpoint_hook(runner)
    return (hook and hook.metric_among(names)) or _main_score(names)


def _main_score(names: Sequence[str]) -> str | None:
    rising = [key.lower() for key in CheckpointHook._default_greater_keys]
    others = [name for name in names if any(key in name.lower() for key in rising)]
    return next((name for name in (*USUAL_METRICS, *others) if name in names), None)
