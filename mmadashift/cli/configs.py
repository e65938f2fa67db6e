"""Finding and reading the config that a command names."""

import argparse
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

from mmadashift_startup import PREFIX

from ..backbones.stock_configs import has_our_backbone
from ..engine.activation_choice import choose_activation
from ..engine.comparison_lists import select_row
from ..engine.run_config import use_our_runner
from ..engine.tasks import task_of
from ..errors import InputError, suggest
from ..shipped import shipped_config

_ACT_CFG = "model.backbone.act_cfg"
_OTHER_RUNNER_KEYS = ("data_root", "channels_last", "custom_imports", "tta_model", "tta_pipeline")


def add_config_arguments(
    parser: argparse.ArgumentParser, *, required: bool = True, one_model: bool = True
) -> None:
    parser.add_argument(
        "config",
        nargs=None if required else "?",
        help="a config file, the name of a shipped one, or such as mmdet::FOLDER/FILE.py",
    )
    if one_model:
        parser.add_argument("--row", help="the row to run, if the config is a comparison list")
        parser.add_argument(
            "--activation",
            metavar="SCHEME",
            help="put this scheme into the backbone, ours or stock; see `mmadashift list`",
        )
    parser.add_argument(
        "--neck-and-head",
        action="store_true",
        help="put the scheme into the neck and the head too",
    )
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        metavar="KEY=VALUE",
        help='override config values, as in train_cfg.max_epochs=1 or key="[(a,b),(c,d)]"',
    )


def find_config(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if "::" not in name or name.startswith(PREFIX):
        return shipped_config(name.removeprefix(PREFIX))
    try:
        return Path(Config._get_cfg_path(name, "")[0])
    except (AssertionError, OSError, ValueError) as error:
        raise InputError(f"There is no config {name}: {error}") from error


def read_config(name: str) -> Config:
    path = find_config(name)
    with _blaming(path):
        return Config.fromfile(path)


def load_config(args: argparse.Namespace) -> Config:
    return apply_options(read_config(args.config), args)


def apply_options(cfg: Config, args: argparse.Namespace) -> Config:
    """Apply --row, --cfg-options and --activation, and make the task the default scope."""
    with _blaming(cfg.filename):
        row = select_row(cfg, args.row)
        _refuse_misspelt(cfg, args.cfg_options or {})
        cfg.merge_from_dict(args.cfg_options or {})
    init_default_scope(task_of(cfg).scope)
    use_our_runner(cfg)
    args.activation = args.activation or row.get("activation")
    if args.activation:
        choose_activation(cfg, args.activation, args.neck_and_head)
        given = [*row.get("options", {}), *(args.cfg_options or {})]
        if has_our_backbone(cfg.model) and any(k.startswith(_ACT_CFG) for k in given):
            raise InputError(
                f"The activation {args.activation} would replace {_ACT_CFG}. Give one."
            )
    elif args.neck_and_head:
        raise InputError("--neck-and-head needs --activation, to say what to put there.")
    return cfg


@contextmanager
def _blaming(path: object) -> Iterator[None]:
    try:
        yield
    except (ImportError, InputError):
        raise
    except Exception as error:  # A config is Python, and can raise anything.
        raise InputError(f"Cannot read {path}: {type(error).__name__}: {error}") from error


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
