"""Fits a checkpoint to the settings that its run is continued with.

mmengine would restore the saved rate and schedule, whatever the config says now.
"""

import logging
import shlex
import warnings
from pathlib import Path
from typing import Any

from mmengine.hooks import EMAHook
from mmengine.optim import OptimWrapperDict
from mmengine.optim.scheduler import ReduceOnPlateauParamScheduler
from mmengine.runner import IterBasedTrainLoop, Runner

from ..checkpoints.plain import plain
from ..checkpoints.reading import read_checkpoint
from ..checkpoints.work_dir import numbered_checkpoints
from ..errors import InputError
from .hooks.repeatability import VALIDATED
from .optimizers.fused import EXECUTION_OPTIONS
from .rates import images_per_step, wrappers_of

logger = logging.getLogger("mmadashift")
# What changes in a scheduler as it runs, or has no bearing on its values.
_RUNNING_STATE = ("last_step", "verbose", "best", "num_bad_epochs", "cooldown_counter")
_NAMES = dict(lr="the learning rate", weight_decay="the weight decay")


class Resumption:
    """Make it once the training loop is built, and before the schedulers are."""

    def __init__(self, runner: Any, source: str) -> None:
        self.runner, self.source = runner, source
        self.checkpoint = read_checkpoint(source)
        if "message_hub" not in self.checkpoint:
            raise InputError(
                f"{source} holds no training state to resume. "
                f"To start from its weights, {_from_weights(source)}"
            )
        self.meta = self.checkpoint["meta"]
        self.ours = self.meta.setdefault("mmadashift", {})
        self.info = self.checkpoint["message_hub"].get("runtime_info", {})
        # Releases up to 0.3.0 did not record the batch.
        self.batch = images_per_step(runner)
        self.saved_batch = self.ours.get("batch", self.batch)
        # Where the config counts steps, it means those of the batch that the run began with.
        self.first_batch = self.ours.get("first_batch", self.batch)
        self.stretch = self.first_batch / self.batch
        self.by_step = isinstance(runner.train_loop, IterBasedTrainLoop)
        if self.by_step:
            runner.train_loop._max_iters = round(runner.max_iters * self.stretch)
        if self.ours.get("by_step", self.by_step) != self.by_step:
            self._refuse(f"the length is counted in {'epochs' if self.by_step else 'steps'}")
        self.saved_step = self.meta["iter"]
        self.step, self.steps_into_epoch = self._position()

    def fitted_checkpoint(self, norms_learn: bool | None) -> dict[str, Any]:
        """Call this once the optimiser and the schedulers are built. It is handed over once."""
        self._refuse_another_run(norms_learn)
        if changes := self._changes():
            self._require_room(changes)
            self._move_schedule()
            logger.info(f"Changed since the checkpoint, and now in effect: {'; '.join(changes)}.")
        for fresh, saved in self._optimizers():
            for now, then in zip(fresh["param_groups"], saved["param_groups"], strict=True):
                then.update({key: now.get(key) for key in EXECUTION_OPTIONS if key in now | then})
        # mmengine compares their pickles, which differ even where the values are equal.
        metainfo = getattr(self.runner.train_dataloader.dataset, "metainfo", None)
        if repr(plain(metainfo)) == repr(plain(self.meta.get("dataset_meta"))):
            self.meta["dataset_meta"] = metainfo
        logger.info(f"Resuming after step {self.step:,} of {self.runner.max_iters:,}.")
        checkpoint, self.checkpoint = self.checkpoint, {}
        return checkpoint

    def _position(self) -> tuple[int, int]:
        """The same point in the data, in this run's steps."""
        into_epoch = self.ours.get("steps_into_epoch", 0)
        if self.by_step:
            return self.saved_step * self.saved_batch // self.batch, 0
        length = len(self.runner.train_dataloader)
        saved_length = self.info["max_iters"] // self.info["max_epochs"]
        if length == saved_length:
            return self.saved_step, into_epoch
        into_epoch = into_epoch * length // saved_length
        return self.meta["epoch"] * length + into_epoch, into_epoch

    def _refuse_another_run(self, norms_learn: bool | None) -> None:
        runner, saved_seed = self.runner, self.meta.get("seed")
        had_norms, seed = self.ours.get("norms_learn"), runner._randomness_cfg.get("seed")
        optimizer = self.ours.get("optimizer")
        has_ema = any(isinstance(hook, EMAHook) for hook in runner.hooks)
        if None not in (had_norms, norms_learn) and had_norms != norms_learn:
            self._refuse(f"BatchNorm {'learns' if had_norms else 'is frozen'}")
        if None not in (saved_seed, seed) and saved_seed != seed:
            self._refuse(f"the seed is {saved_seed}")
        if optimizer not in (None, optimizer_name(runner)):
            self._refuse(f"the optimiser is {optimizer}")
        if self.checkpoint.get("ema_state_dict") and not has_ema:
            self._refuse("the weights are averaged (--ema)")
        for fresh, saved in self._optimizers():
            sizes = [len(group["params"]) for group in fresh["param_groups"]]
            if sizes != [len(group["params"]) for group in saved["param_groups"]]:
                self._refuse("the optimiser has other parameters, or groups them otherwise")

    def _refuse(self, fact: str) -> None:
        raise InputError(
            f"In the run of {self.source} {fact}, and a resumed run cannot change that. Repeat "
            "that run's options, or resume with the config in its folder. To start a new run from "
            f"its weights, {_from_weights(self.source)}"
        )

    def _optimizers(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Each optimiser's state in this run and in the checkpoint, in the config's groups."""
        wrapper, saved = self.runner.optim_wrapper, self.checkpoint.get("optimizer")
        if saved is None:
            return []
        if isinstance(wrapper, OptimWrapperDict):
            return [(w.state_dict(), saved[name]) for name, w in wrapper.items() if name in saved]
        groups, fresh = self.runner.merged_groups, wrapper.state_dict()
        return [(groups.as_written(fresh) if groups else fresh, saved)]

    def _changes(self) -> list[str]:
        changes = {}
        if self.saved_batch != self.batch:
            changes["batch"] = f"images in a step, from {self.saved_batch} to {self.batch}"
        elif self.step != self.saved_step:
            changes["batch"] = "the number of steps in an epoch"
        if "optimizer" not in self.checkpoint:
            changes["state"] = "the optimiser starts afresh, since the file lacks its state"
        for fresh, saved in self._optimizers():
            for now, then in zip(fresh["param_groups"], saved["param_groups"], strict=True):
                for key in sorted(now.keys() & then.keys() - {"params", *EXECUTION_OPTIONS}):
                    # A scheduler keeps the configured value under this name.
                    old, new = (plain(g.get(f"initial_{key}", g[key])) for g in (then, now))
                    if not key.startswith("initial_") and old != new:
                        name = _NAMES.get(key, f"the optimiser's {key}")
                        changes.setdefault(key, f"{name}, from {_shown(old)} to {_shown(new)}")
        states = [each.state_dict() for each in _listed(self.runner.param_schedulers)]
        if groups := self.runner.merged_groups:
            states = list(map(groups.schedule_as_written, states))
        now = [_settings(each) for each in states]
        then = [_settings(each) for each in _listed(self.checkpoint.get("param_schedulers"))]
        if now != then and "batch" not in changes:
            changes["schedule"] = "the schedule"
        return list(changes.values())

    def _require_room(self, changes: list[str]) -> None:
        """Checkpoints further on would be replaced by others of the same names."""
        for number, path in numbered_checkpoints(Path(self.runner.work_dir)):
            if number > (self.step if path.name.startswith("iter") else self.meta["epoch"]):
                raise InputError(
                    f"This run differs from that of {self.source} ({changes[0]}), and would write "
                    f"over {path}. Choose another --work-dir, and give the checkpoint to --resume."
                )

    def _move_schedule(self) -> None:
        """Run the new schedulers up to the same point, and have mmengine restore their values."""
        schedulers = _listed(self.runner.param_schedulers)
        if any(isinstance(each, ReduceOnPlateauParamScheduler) for each in schedulers):
            self._refuse("the rate has followed the scores (ReduceOnPlateau) under other settings")
        by_step = [each for each in schedulers if not each.by_epoch]
        by_epoch = [each for each in schedulers if each.by_epoch and not self.by_step]
        length = len(self.runner.train_dataloader)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of")  # That the optimiser stood still.
            for step in range(1, self.step + 1):
                # A checkpoint of an epoch's last step comes before that epoch's end.
                ends_epoch = step % length == 0 and step // length <= self.meta["epoch"]
                for scheduler in by_step + by_epoch * ends_epoch:
                    scheduler.step()
        self.checkpoint.pop("param_schedulers", None)
        for fresh, saved in self._optimizers():
            for now, then in zip(fresh["param_groups"], saved["param_groups"], strict=True):
                if "step" in then:  # LAMB counts them there.
                    now["step"] = then["step"]
            saved.update(
                {k: fresh[k] for k in ("param_groups", "base_param_settings") if k in fresh}
            )
        if self.step != self.saved_step:
            self.ours.pop("gradients_by_rank", None)
        if self.info.get(VALIDATED) == self.saved_step:
            self.info[VALIDATED] = self.step
        self.meta["iter"], self.ours["steps_into_epoch"] = self.step, self.steps_into_epoch


def optimizer_name(runner: Runner) -> str:
    wrappers = wrappers_of(runner.optim_wrapper)
    return " and ".join(type(each.optimizer).__name__ for each in wrappers)


def _listed(schedulers: Any) -> list[Any]:
    """With several optimisers they go by name."""
    if isinstance(schedulers, dict):
        return [each for group in schedulers.values() for each in group]
    return schedulers or []


def _settings(state: dict[str, Any]) -> dict[str, Any]:
    """The values that a scheduler starts from are compared with the optimiser's."""
    return {
        key: value
        for key, value in state.items()
        if not (key.startswith("_") or key in (*_RUNNING_STATE, "base_values") or callable(value))
    }


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _from_weights(source: str) -> str:
    option = shlex.quote(f"load_from={source}")
    return f"drop --resume, choose a new --work-dir and add --cfg-options {option}"
