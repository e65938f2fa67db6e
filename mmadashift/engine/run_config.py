"""Small changes that our commands make to any config before it runs."""

from mmengine.config import Config
from mmengine.device import get_device

from ..datasets.stand_ins import type_name


def note(cfg: Config, text: str) -> None:
    """The run's log does not exist yet. Our runner moves these lines into it."""
    cfg.notes_for_log = [*cfg.get("notes_for_log", []), text]


def use_our_runner(cfg: Config) -> None:
    """In the config itself, so that the copy in the work folder runs under a stock script too."""
    cfg.setdefault("runner_type", "AdaShiftRunner")
    options = dict(cfg.get("custom_imports") or {})
    named = options.get("imports") or []
    imports = [named] if isinstance(named, str) else list(named)
    if "mmadashift" not in imports:
        cfg.custom_imports = dict(options, imports=["mmadashift", *imports])


def set_pretrained(cfg: Config, source: str) -> None:
    # A stock backbone refuses an init_cfg beside this older option.
    for owner in (cfg.model, cfg.model.backbone):
        owner.pop("pretrained", None)
    cfg.model.backbone.init_cfg = dict(type="Pretrained", checkpoint=source)


def drop_amp_without_gpu(cfg: Config) -> None:
    """Some stock configs have mixed precision, which mmengine refuses on a CPU."""
    wrapper = cfg.get("optim_wrapper") or {}
    if type_name(wrapper) == "AmpOptimWrapper" and get_device() == "cpu":
        kept = {k: v for k, v in wrapper.items() if k not in ("loss_scale", "dtype", "use_fsdp")}
        cfg.optim_wrapper = dict(kept, type="OptimWrapper")
        note(cfg, "The config's mixed precision needs a GPU, so this run is in fp32.")
