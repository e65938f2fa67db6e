"""The config that a user gives: a file, or else the one that a checkpoint describes."""

from mmengine.config import Config

from ..checkpoints.reading import require_source
from ..description.reading import config_from
from ..errors import InputError
from ..shipped import shipped_configs
from .options import Options, Purpose
from .reading import read_config
from .start import Start


def given_config(name: str | None, options: Options) -> tuple[Config, Start | None]:
    """Also returns the checkpoint, if it had to be opened."""
    if name is not None:
        return read_config(name), None
    if (given := options.checkpoint or "").endswith(".py") or given in shipped_configs():
        raise InputError(f"{given} is a config, and the checkpoint or another argument is missing.")
    if options.row or options.activation or options.neck_and_head:
        raise InputError(
            "--row, --activation and --neck-and-head change a config. A checkpoint alone has the "
            "activations that it was trained with, so leave them out."
        )
    start = Start(source := require_source(options.checkpoint), is_trained=True)
    cfg = config_from(start.checkpoint["meta"], source)
    if options.purpose is Purpose.TEST and not cfg.test_evaluator:
        raise InputError(
            f"Only the config of {source} says how its labels are read and scored. "
            "Name it before the checkpoint."
        )
    if options.purpose is Purpose.TEST and options.data_root is None:
        raise InputError("A checkpoint names no data. Give the data's folder with --data-root.")
    return cfg, start
