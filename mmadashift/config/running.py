"""The settings of a run: its runner, folder, schedule and precision."""

import re
from pathlib import Path

from mmengine.config import Config
from mmengine.device import get_device

from ..config_parts import dataset_configs, type_name
from ..errors import InputError
from ..files import require_folder
from .notes import note
from .options import Options, Purpose


def use_our_runner(cfg: Config) -> None:
    """In the config itself, so that the copy in the work folder runs under a stock script too."""
    cfg.setdefault("runner_type", "AdaShiftRunner")
    options = dict(cfg.get("custom_imports") or {})
    named = options.get("imports") or []
    imports = [named] if isinstance(named, str) else list(named)
    if "mmadashift" not in imports:
        cfg.custom_imports = dict(options, imports=["mmadashift", *imports])


def place_run(cfg: Config, options: Options) -> None:
    """Set the launcher and the work folder."""
    if options.purpose not in (Purpose.TRAIN, Purpose.TEST):
        return
    scheme = re.sub(r"[^\w-]", "_", options.activation or "")
    scheme += "-neck-and-head" * options.neck_and_head
    default = Path("work_dirs", Path(cfg.filename).stem, options.row or "", scheme)
    cfg.launcher = options.launcher
    cfg.work_dir = options.work_dir or cfg.get("work_dir") or str(default)
    require_folder(Path(cfg.work_dir))


def set_schedule(cfg: Config, options: Options) -> None:
    if options.no_validate or options.purpose is Purpose.VERIFY:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    if options.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    hooks = list(cfg.get("custom_hooks") or [])
    if options.ema and not any(type_name(hook) == "EMAHook" for hook in hooks):
        # The average spans about a tenth of the steps so far, which suits a run of any length.
        average = dict(ema_type="MomentumAnnealingEMA", gamma=9, momentum=2e-4)
        cfg.custom_hooks = hooks = [*hooks, dict(type="EMAHook", **average)]
    if options.patience:
        if not cfg.get("val_dataloader"):
            raise InputError("--patience watches the validation, and this run has none.")
        others = [h for h in hooks if type_name(h) not in ("EarlyStoppingHook", "PatienceHook")]
        cfg.custom_hooks = [*others, dict(type="PatienceHook", patience=options.patience)]


def set_precision(cfg: Config, options: Options) -> None:
    if not options.purpose.trains:
        if options.amp:
            cfg.test_cfg.fp16 = True
        return
    if options.amp is not None:
        cfg.mixed_precision = options.amp
    # A comparison's GPUs may be on other machines.
    is_on_cpu = get_device() == "cpu" and options.purpose is not Purpose.COMPARE
    wrapper = cfg.get("optim_wrapper") or {}
    # Some stock configs have mmengine's mixed precision, which it refuses on a CPU.
    if type_name(wrapper) == "AmpOptimWrapper" and (is_on_cpu or options.amp is False):
        kept = {k: v for k, v in wrapper.items() if k not in ("loss_scale", "dtype", "use_fsdp")}
        cfg.optim_wrapper = dict(kept, type="OptimWrapper")
        if options.amp is None:
            note(cfg, "The config's mixed precision needs a GPU, so this run is in fp32.")


def enable_tta(cfg: Config, options: Options) -> None:
    if not options.tta:
        return
    if "tta_model" not in cfg or "tta_pipeline" not in cfg:
        raise InputError("--tta needs a tta_model and a tta_pipeline in the config.")
    if "data_preprocessor" in cfg:
        cfg.model.setdefault("data_preprocessor", cfg.pop("data_preprocessor"))
    cfg.model = dict(**cfg.tta_model, module=cfg.model)
    for dataset in dataset_configs(cfg, "test"):
        dataset.pipeline = cfg.tta_pipeline
