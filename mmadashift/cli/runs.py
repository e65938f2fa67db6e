"""What the commands that need data share."""

import argparse
import os
import re
from pathlib import Path

from mmengine.config import Config
from mmengine.device import get_device

from ..datasets.locations import set_data_root
from ..errors import InputError
from .configs import add_config_arguments, load_config

LAUNCHERS = ("none", "pytorch", "slurm", "mpi")


def add_data_arguments(parser: argparse.ArgumentParser, *, one_model: bool = True) -> None:
    add_config_arguments(parser, one_model=one_model)
    parser.add_argument("--data-root", help="the data set's folder")
    parser.add_argument("--amp", action="store_true", help="use mixed precision (needs a GPU)")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--work-dir", help="for logs and checkpoints (default: work_dirs/CONFIG)")
    parser.add_argument("--launcher", choices=LAUNCHERS, default="none")
    parser.add_argument("--local-rank", "--local_rank", type=int, default=0, help=argparse.SUPPRESS)


def load_data_config(args: argparse.Namespace) -> Config:
    require_device_for_amp(args)
    return apply_data_root(load_config(args), args)


def require_device_for_amp(args: argparse.Namespace) -> None:
    if args.amp and get_device() == "cpu":
        raise InputError("--amp needs a GPU, and torch sees none. Leave it out to run on the CPU.")


def apply_data_root(cfg: Config, args: argparse.Namespace) -> Config:
    # By itself the variable data_root would change nothing once the config is read.
    data_root = args.data_root or (args.cfg_options or {}).get("data_root")
    if data_root is not None:
        set_data_root(cfg, str(data_root))
    return cfg


def load_run_config(args: argparse.Namespace) -> Config:
    if args.launcher == "pytorch" and "RANK" not in os.environ:
        raise InputError(
            "--launcher pytorch needs torchrun: torchrun --nproc-per-node N SCRIPT ..."
        )
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    scheme = re.sub(r"[^\w-]", "_", args.activation or "") + "-neck-and-head" * args.neck_and_head
    cfg = load_data_config(args)
    cfg.launcher = args.launcher
    default_work_dir = str(Path("work_dirs", Path(cfg.filename).stem, args.row or "", scheme))
    cfg.work_dir = args.work_dir or cfg.get("work_dir") or default_work_dir
    return cfg
