"""The arguments that several commands share, and the prepared config that they describe."""

import argparse
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields

from mmengine.device import get_device
from mmengine.logging import MMLogger

from ..config.given import given_config
from ..config.options import Options, Purpose
from ..config.preparation import Prepared, prepare
from ..config.unknown_options import naming_unknown_options
from ..engine.terminal import logging_library_warnings, make_brief
from ..errors import InputError
from .key_values import KeyValues

LAUNCHERS = ("none", "pytorch", "slurm", "mpi")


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
        action=KeyValues,
        metavar="KEY=VALUE",
        help='override config values, as in train_cfg.max_epochs=1 or key="[(a,b),(c,d)]"',
    )


def add_checkpoint_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", help="a path, a URL or hf://OWNER/NAME; most need no config before them"
    )


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default=get_device(), help="default: %(default)s")


def add_graphs_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-graphs", action="store_true", help="use no CUDA graphs")


def add_data_arguments(
    parser: argparse.ArgumentParser, *, required: bool = True, one_model: bool = True
) -> None:
    add_config_arguments(parser, required=required, one_model=one_model)
    add = parser.add_argument
    add("--data-root", help="the data set's folder, whose layout is found out")
    add("--epochs", type=positive_integer, help="the length of training; the schedule follows it")
    add("--batch-size", type=positive_integer, help="training images per device and step")
    add("--lr", type=positive_number, help="the peak learning rate, used as it is")
    add(
        "--image-size",
        type=positive_integer,
        metavar="PIXELS",
        help="the side of the model's input",
    )
    add("--seed", type=seed, help="default: the config's")
    add(
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="mixed precision (default: for training on a GPU, in the shipped configs)",
    )


def add_run_arguments(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    add_data_arguments(parser, required=required)
    add_graphs_argument(parser)
    parser.add_argument("--work-dir", help="for logs and checkpoints (default: work_dirs/CONFIG)")
    parser.add_argument("--verbose", action="store_true", help="print mmengine's whole log")
    parser.add_argument("--launcher", choices=LAUNCHERS, default="none")
    parser.add_argument("--local-rank", "--local_rank", type=int, default=0, help=argparse.SUPPRESS)


def add_start_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pretrained",
        metavar="SOURCE",
        help="starting weights of the backbone: a path, a URL or hf://OWNER/NAME",
    )


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    add_start_arguments(parser)
    add = parser.add_argument
    add("--ema", action="store_true", help="validate and save a moving average of the weights")
    add(
        "--patience",
        type=positive_integer,
        metavar="N",
        help="stop after N validations without a better score",
    )


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")
    return float(text)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**31 - 1}")
    return int(text)


def options_from(args: argparse.Namespace, purpose: Purpose) -> Options:
    given = {each.name: vars(args).get(each.name) for each in fields(Options)}
    return Options(purpose, **{name: value for name, value in given.items() if value is not None})


@contextmanager
def prepared_for(purpose: Purpose, args: argparse.Namespace) -> Iterator[Prepared]:
    """Inside, an option of the config that its class does not take is reported by name."""
    is_brief = not vars(args).get("verbose")
    if is_brief:
        # The one that serves until a runner makes its own.
        make_brief(MMLogger.get_current_instance())
    with logging_library_warnings() if is_brief else nullcontext():
        options = options_from(args, purpose)
        cfg, opened = given_config(args.config, options)
        prepared = prepare(cfg, options, opened)
        with naming_unknown_options(prepared.cfg):
            yield prepared


def join_launcher(args: argparse.Namespace) -> None:
    if args.launcher == "pytorch" and "RANK" not in os.environ:
        raise InputError(
            "--launcher pytorch needs torchrun: torchrun --nproc-per-node N SCRIPT ..."
        )
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
