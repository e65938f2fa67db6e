"""Fits a recipe's warm-up and decay to the length that a run really has."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.runner import Runner

from ..config_parts import type_name
from .rates import with_scaled_rates

Scheduler = dict[str, Any]
_TIMES = ("begin", "end", "T_max", "step_size", "total_steps", "milestones", "periods")
# These have no end to reach.
_TIMELESS = ("Exponential", "ReduceOnPlateau")
_LONGEST_WARM_UP = 0.1
# A faster rise has ended in NaN. A run of fewer steps stays below its peak rate.
_SHORTEST_WARM_UP = 50

logger = logging.getLogger("mmadashift")


def schedule_for(runner: Runner, written: Any, rate_factor: float, stretch: float) -> Any:
    """The schedulers' configs for this run. Built schedulers pass as they are.

    `stretch` is how many steps the run takes, since its batch changed, for each that it began with.
    """
    if isinstance(written, dict) and "type" not in written:  # A list for each optimiser.
        return {k: schedule_for(runner, v, rate_factor, stretch) for k, v in written.items()}
    listed = [written] if isinstance(written, dict) else written
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        return written
    listed = [with_scaled_rates(each, rate_factor) for each in listed]
    recipe = dict(runner.cfg.get("recipe_length") or {})
    if stretch != 1:
        listed = [
            s if s.get("by_epoch", True) else _stretched(s, stretch, 1, False) for s in listed
        ]
        if "max_iters" in recipe:
            recipe["max_iters"] = round(recipe["max_iters"] * stretch)
    if not recipe:
        return listed
    fitted = fit_schedule(listed, recipe, runner.max_iters, len(runner.train_dataloader))
    if fitted != listed:
        runner.logger.info(
            f"The schedule is fitted to this run's {runner.max_iters:,} steps: {fitted}"
        )
    for before, now in zip(listed, fitted, strict=False):
        if (
            _is_warm_up_in_steps(before)
            and _is_warm_up_in_steps(now)
            and now["end"] != before["end"]
        ):
            logger.info(f"The warm-up takes {now['end']:,} steps in place of {before['end']:,}.")
    return fitted


def fit_schedule(
    schedulers: Sequence[Scheduler], recipe: Mapping[str, int], steps: int, steps_per_epoch: int
) -> list[Scheduler]:
    """Fit schedulers to a run of `steps`, from the max_epochs or max_iters in `recipe`."""
    stretch = steps / (recipe.get("max_iters") or recipe["max_epochs"] * steps_per_epoch)
    fitted = [dict(each) for each in schedulers]
    if stretch != 1:
        fitted = [
            _stretched(each, stretch, steps_per_epoch, "max_epochs" in recipe) for each in fitted
        ]
    # A number of steps was chosen for the recipe's data set, and may outlast a run on a small one.
    pairs = zip(schedulers, fitted, strict=True)
    for written, warm_up in [pair for pair in pairs if _is_warm_up_in_steps(pair[0])]:
        old, shortest = warm_up["end"], min(written["end"], _SHORTEST_WARM_UP)
        if old != (new := max(min(old, int(_LONGEST_WARM_UP * steps)), shortest)):
            warm_up["end"] = new
            for later in fitted:
                if later.get("begin") == old and not later.get("by_epoch", True):
                    later["begin"] = new
                    if later.get("T_max"):
                        later["T_max"] = max(later["T_max"] + old - new, 1)
    # A ramp of one step would never leave its first factor.
    return [each for each in fitted if each in schedulers or _span(each, steps) > 1]


def _span(scheduler: Scheduler, steps: int) -> int:
    return scheduler.get("end", steps) - scheduler.get("begin", 0)


def _is_warm_up_in_steps(scheduler: Scheduler) -> bool:
    kind = type_name(scheduler)
    rises = scheduler.get("start_factor", 1 / 3) < scheduler.get("end_factor", 1)
    is_warm_up = "Warmup" in kind or kind == "ConstantLR" or (kind == "LinearLR" and rises)
    is_in_steps = not scheduler.get("by_epoch", True)
    return is_warm_up and is_in_steps and not scheduler.get("begin") and "end" in scheduler


def _stretched(
    scheduler: Scheduler, stretch: float, steps_per_epoch: int, in_epochs: bool
) -> Scheduler:
    """Stretch a scheduler's times, as steps: a short run has too few epochs for a decay."""
    if type_name(scheduler).startswith(_TIMELESS) or (
        in_epochs and _is_warm_up_in_steps(scheduler)
    ):
        return scheduler
    factor = stretch * (steps_per_epoch if scheduler.get("by_epoch", True) else 1)
    stretched = {k: v for k, v in scheduler.items() if k != "convert_to_iter_based"}
    for key in (key for key in _TIMES if scheduler.get(key)):
        times = scheduler[key]
        is_list = isinstance(times, list | tuple)
        moved = [max(round(time * factor), 1) for time in (times if is_list else [times])]
        stretched[key] = moved if is_list else moved[0]
    return dict(stretched, by_epoch=False)
