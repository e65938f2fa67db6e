"""Finding and reading the config that a command names."""

import argparse
import inspect
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

from ..engine.tasks import task_of
from ..errors import InputError, suggest
from .comparison_lists import select_row

_OTHER_RUNNER_KEYS = ("data_root", "channels_last", "custom_imports", "tta_model", "tta_pipeline")


def add_config_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "config",
        nargs=None if required else "?",
        help="a config file, or the name of a shipped one",
    )
    parser.add_argument("--row", help="the row to run, if the config is a comparison list")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        metavar="KEY=VALUE",
        help='override config values, as in train_cfg.max_epochs=1 or key="[(a,b),(c,d)]"',
    )


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    in_wheel = package / ".mim" / "configs"
    root = in_wheel if in_wheel.is_dir() else package.parent / "configs"
    return {p.stem: p for p in sorted(root.rglob("*.py")) if p.parent.name != "_base_"}


def find_config(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = shipped_configs()
    # A wrong path must not select a shipped config that merely has the same file name.
    for config in shipped.values():
        if name == config.stem or (path.parts and config.parts[-len(path.parts) :] == path.parts):
            return config
    raise InputError(f"There is no config {name}. The shipped ones are {', '.join(shipped)}.")


def load_config(args: argparse.Namespace) -> Config:
    """Read the config, apply --row and --cfg-options, and make its task the default scope."""
    path = find_config(args.config)
    try:
        cfg = Config.fromfile(path)
        select_row(cfg, args.row)
        _refuse_misspelt(cfg, args.cfg_options or {})
        cfg.merge_from_dict(args.cfg_options or {})
    except (ImportError, InputError):
        raise
    except Exception as error:  # A config is Python, and can raise anything.
        raise InputError(f"Cannot read {path}: {type(error).__name__}: {error}") from error
    init_default_scope(task_of(cfg).scope)
    return cfg


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _refuse_misspelt(cfg: Config, options: dict[str, Any]) -> None:
    """mmengine ignores a top-level key that it does not know."""
    known = [*cfg, *inspect.signature(Runner).parameters, *_OTHER_RUNNER_KEYS]
    for key in (option.partition(".")[0] for option in options):
        if key not in known and get_close_matches(key, known, cutoff=0.85):
            raise InputError(f"The config has no key {key!r}.{suggest(key, known)}")
