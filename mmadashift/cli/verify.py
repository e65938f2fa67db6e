"""`mmadashift verify`."""

import argparse
from functools import partial

from ..analysis.verification import verify
from ..config.options import Purpose
from ..errors import InputError
from .arguments import add_data_arguments, add_start_arguments, positive_integer, prepared_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add_start_arguments(parser)
    parser.add_argument("--steps", type=positive_integer, default=6, help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
    if args.steps < 2:
        raise InputError("--steps must be at least 2, to leave room for an interruption.")
    with prepared_for(Purpose.VERIFY, args) as prepared:
        steps = verify(prepared.cfg, args.steps, partial(print, flush=True))
    print(f"Verified: a second run and a resumed run repeat all {steps} steps bit for bit.")
