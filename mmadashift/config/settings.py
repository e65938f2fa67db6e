"""Applies --epochs, --batch-size, --lr, --seed, --image-size and --no-graphs."""

import math
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from ..config_parts import SPLITS, dataset_configs, dicts_in, folder_readers
from ..datasets.splitting import settle_splits
from ..engine.rates import peak_rate, with_scaled_rates
from ..errors import InputError
from ..tasks.base import Task
from .inheritance import bases_of_users, is_published, user_sets
from .notes import note, remember
from .options import Options, Purpose
from .start import Start

_FEWEST_EPOCHS, _MOST_EPOCHS = 12, 300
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


def fit_length_to_data(cfg: Config, options: Options, written: Config, start: Start) -> None:
    """Apply the config's `epochs_by_data`, unless the user has chosen a length."""
    rule = cfg.pop("epochs_by_data", None)
    if not (rule and options.purpose.trains and folder_readers(cfg, ["train"])):
        return
    if options.epochs or user_sets(written, options, "max_epochs") or "max_iters" in cfg.train_cfg:
        return
    if not (epochs := start.chosen.get("epochs")):
        reader = dataset_configs(cfg, "train")[0]
        folder = DATASETS.get(reader.type).read_folder(reader.data_root)
        images = len(settle_splits(folder, reader.get("held_out"), False).of("train"))
        epochs = round(rule["epochs"] * math.sqrt(rule["images"] / max(images, 1)))
        epochs = min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)
        note(
            cfg,
            f"For {images:,} training images the run takes {epochs} epochs. --epochs changes that.",
        )
    if not user_sets(written, options, "val_interval"):
        cfg.train_cfg.val_interval = math.ceil(epochs / _FEWEST_EPOCHS)
    cfg.train_cfg.max_epochs = epochs
    remember(cfg, epochs=epochs)


def set_image_size(cfg: Config, options: Options, task: Task, start: Start) -> None:
    """Apply --image-size. A trained model keeps the size of its run."""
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
    for inherited in bases_of_users(cfg):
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
    if is_given or _has_own_workers(written):
        cfg.fit_workers = False


def _has_own_workers(cfg: Config) -> bool:
    """Whether a user's config, or one of theirs that it inherits, sets a number of workers."""
    bases = list(bases_of_users(cfg))
    inherited = {each for base in bases for each in _workers_of(base)}
    is_own = bool(bases) and not _workers_of(cfg) <= inherited
    return is_own or any(map(_has_own_workers, bases))


def _workers_of(cfg: Config) -> set[tuple[str, int]]:
    loaders = {split: cfg.get(f"{split}_dataloader") for split in SPLITS}
    return {
        (s, each.get("num_workers", 0)) for s, each in loaders.items() if isinstance(each, dict)
    }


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
