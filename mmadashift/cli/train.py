"""`mmadashift train`."""

import argparse

from ..apis.runs import train
from ..config.options import Purpose
from .arguments import add_run_arguments, add_start_arguments, join_launcher, prepared_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_start_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from this checkpoint, or from the latest in the work folder",
    )
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate to the batch size (already on in the shipped configs)",
    )
    parser.add_argument("--no-validate", action="store_true", help="skip validation")


def run(args: argparse.Namespace) -> None:
    join_launcher(args)
    with prepared_for(Purpose.TRAIN, args) as prepared:
        train(prepared)
