"""What a finished training run has to show."""

from pathlib import Path
from typing import Any, NamedTuple

from ..checkpoints.work_dir import latest_checkpoint
from ..datasets.summary import members
from ..engine.curves import read_curves
from ..engine.hooks.checkpoint import best_metric, checkpoint_hook
from ..engine.hooks.curves import CurveHook
from ..engine.runner import AdaShiftRunner
from ..tasks import task_of


class Outcome(NamedTuple):
    lines: list[str]
    # The arguments of `predict`, or none where no checkpoint was kept.
    prediction: list[str]


def outcome_of(runner: AdaShiftRunner) -> Outcome:
    work_dir, lines = Path(runner.work_dir), []
    if runner.iter < runner.max_iters:
        lines.append(f"Stopped early, after step {runner.iter:,} of {runner.max_iters:,}.")
    keeper, file = checkpoint_hook(runner), latest_checkpoint(work_dir)
    if best := keeper and keeper.save_best and keeper.best(runner):
        name = best_metric(runner, read_curves(work_dir).score_names) or "score"
        file = best[1]
        lines.append(f"Best {name}: {best[0]:.4g}, in {_short(file)}")
        if not best[0]:
            cause = task_of(runner.cfg).warn_of_data(
                runner.cfg, members(runner.train_dataloader.dataset)[0]
            )
            lines.append(
                f"The model scored 0 in every validation, after {runner.iter:,} steps in all. "
                + (
                    cause
                    or "Look at the labels with check-data, and train for longer with --epochs."
                )
            )
    elif file:
        lines.append(f"Last checkpoint: {_short(file)}")
    curves = next(hook for hook in runner.hooks if isinstance(hook, CurveHook))
    lines.append(f"Curves: {_short(curves.picture)}")
    config = [_short(runner.saved_config)] * runner.needs_config_to_predict
    return Outcome(lines, [*config, _short(file), _an_image(runner)] if file else [])


def _an_image(runner: AdaShiftRunner) -> str:
    loader = runner.train_dataloader if runner.val_loop is None else runner.val_dataloader
    dataset = members(loader.dataset)[0]
    # An archive's images have no files.
    path = dataset.get_data_info(0).get("img_path") if hasattr(dataset, "get_data_info") else None
    return _short(path) if isinstance(path, str) else "IMAGE"


def _short(path: Any) -> str:
    is_near = Path(path).is_relative_to(Path.cwd())
    text = str(Path(path).relative_to(Path.cwd()) if is_near else path)
    return f"./{text}" if text.startswith("-") else text
