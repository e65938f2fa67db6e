"""Applies --epochs, --batch-size, --lr, --seed, --image-size and --no-graphs."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..config_parts import SPLITS, dicts_in
from ..engine.rates import peak_rate, with_scaled_rates
from ..errors import InputError
from ..shipped import shipped_root
from ..tasks.base import Task
from .notes import note, remember
from .options import Options, Purpose
from .reading import names_a_config, read_config
from .start import Start

_LENGTHS = ("max_epochs", "max_iters")
# Options of hooks that are a number of epochs.
_EPOCH_OPTIONS = ("switch_epoch", "num_last_epochs")


def apply_settings(cfg: Config, options: Options) -> None:
    if options.seed is not None:
        cfg.merge_from_dict({"randomness.seed": options.seed})
    if not options.purpose.trains:
        return
    if options.batch_size:
        cfg.train_dataloader.batch_size = options.batch_size
    if options.epochs:
        _set_epochs(cfg, options.epochs)
    if options.lr is not None:
        _set_rate(cfg, options.lr, options.auto_scale_lr)


def set_image_size(cfg: Config, options: Options, task: Task, start: Start) -> None:
    """A trained model keeps the size of its run."""
    size = options.image_size or start.chosen.get("image_size")
    # A checkpoint's own config has been resized already.
    if size and (options.image_size or size != cfg.get("chosen", {}).get("image_size")):
        task.set_image_size(cfg, size)
        remember(cfg, image_size=size)


def recipe_length(cfg: Config) -> dict[str, int] | None:
    """The length of the run that the config's schedule was written for.

    A user's config that only inherits its schedule has the length of the config that wrote it.
    """
    if "recipe_length" in cfg:
        return cfg.recipe_length
    for inherited in _bases_of_users(cfg):
        if inherited.get("param_scheduler") == cfg.get("param_scheduler") and _length_of(inherited):
            return recipe_length(inherited)
    return _length_of(cfg)


def follow_length(cfg: Config, options: Options, written: Config, row: Mapping[str, Any]) -> None:
    """Tell the runner what to fit the schedule from. `written` is the config as it was read."""
    if not options.purpose.trains or not cfg.get("param_scheduler"):
        return
    changed = [*row.get("options", {}), *options.cfg_options]
    if "recipe_length" in changed:
        return
    if any(key.startswith("param_scheduler") for key in changed):
        cfg.recipe_length = None
        note(cfg, "param_scheduler was given, so it is used as it is, whatever the run's length.")
        return
    length = recipe_length(written)
    if length and is_published(written.filename):
        # Such a row is a recipe of its own.
        length = {
            key: row.get("options", {}).get(f"train_cfg.{key}", n) for key, n in length.items()
        }
    is_new = "recipe_length" not in written
    cfg.recipe_length = length
    before, now = (length or {}).get("max_epochs"), cfg.train_cfg.get("max_epochs")
    if is_new and before and now and before != now:
        for hook in cfg.get("custom_hooks") or ():
            hook.update({k: round(hook[k] * now / before) for k in _EPOCH_OPTIONS if k in hook})


def set_speed(cfg: Config, options: Options, written: Config) -> None:
    """Apply --no-graphs, and keep a number of workers that the user has chosen."""
    if options.no_graphs:
        cfg.cuda_graphs = False
    if options.purpose in (Purpose.BUILD, Purpose.PREDICT) or "fit_workers" in cfg:
        return
    is_given = any("num_workers" in str(each) for each in options.cfg_options.items())
    # A config may also come from a checkpoint.
    if is_given or (names_a_config(written.filename or "") and _has_own_workers(written)):
        cfg.fit_workers = False


def _has_own_workers(cfg: Config) -> bool:
    """Whether a user's config, or one of theirs that it inherits, sets a number of workers."""
    bases = list(_bases_of_users(cfg))
    inherited = {each for base in bases for each in _workers_of(base)}
    is_own = bool(bases) and not _workers_of(cfg) <= inherited
    return is_own or any(map(_has_own_workers, bases))


def _workers_of(cfg: Config) -> set[tuple[str, int]]:
    loaders = {split: cfg.get(f"{split}_dataloader") for split in SPLITS}
    return {
        (s, each.get("num_workers", 0)) for s, each in loaders.items() if isinstance(each, dict)
    }


def _bases_of_users(cfg: Config) -> Iterator[Config]:
    """The configs that a user's config inherits. A published one counts as having none."""
    for base in () if is_published(cfg.filename) else Config._get_base_files(cfg.filename):
        yield read_config(base if "::" in base else str(Path(cfg.filename).parent / base))


def is_published(filename: str | None) -> bool:
    """Ours and the libraries' are recipes, whose schedules suit their own lengths."""
    path = Path(filename or "").resolve()
    return (
        not path.is_file()
        or ".mim" in path.parts
        or path.is_relative_to(shipped_root().resolve() / "configs")
    )


def _length_of(cfg: Config) -> dict[str, int] | None:
    loop = cfg.get("train_cfg") or {}
    return next(({key: loop[key]} for key in _LENGTHS if loop.get(key)), None)


def _set_epochs(cfg: Config, epochs: int) -> None:
    if "max_iters" not in cfg.train_cfg:
        cfg.train_cfg.max_epochs = epochs
        return
    cfg.train_cfg = dict(
        type="EpochBasedTrainLoop", max_epochs=epochs, val_interval=math.ceil(epochs / 10)
    )
    cfg.train_dataloader.sampler = dict(type="DefaultSampler", shuffle=True)
    interval = cfg.train_cfg.val_interval
    cfg.merge_from_dict(
        {
            "default_hooks.checkpoint": dict(
                type="CheckpointHook", by_epoch=True, interval=interval
            ),
            "log_processor.by_epoch": True,
        }
    )


def _set_rate(cfg: Config, rate: float, is_to_be_scaled: bool) -> None:
    if is_to_be_scaled:
        raise InputError(
            "--lr is the rate that is used, and --auto-scale-lr would change it. Give one."
        )
    optimizer = cfg.optim_wrapper.get("optimizer")
    if optimizer is None:
        raise InputError("--lr needs a config with one optimiser. Use --cfg-options for each.")
    if peak := peak_rate(cfg.get("param_scheduler"), optimizer.get("lr")):
        for _, scheduler in dicts_in(cfg.get("param_scheduler")):
            scheduler.update(with_scaled_rates(scheduler, rate / peak))
    optimizer.lr = rate
    if cfg.get("auto_scale_lr"):
        cfg.auto_scale_lr.enable = False
