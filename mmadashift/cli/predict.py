"""`mmadashift predict`."""

import argparse
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import torch

from ..apis.inputs import Input, find_inputs
from ..apis.model import Model
from ..apis.result_files import fault_of, require_free_names, write_results
from ..apis.trained_model import load_trained, usable_device
from ..config.options import Purpose
from ..config.reading import names_a_config
from ..engine.terminal import say
from ..errors import InputError
from .arguments import (
    add_checkpoint_argument,
    add_config_arguments,
    add_device_argument,
    add_graphs_argument,
    positive_integer,
    prepared_for,
    score,
)

# With more inputs than this, the progress bar tells more than a line for each.
_MOST_LINES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, required=False)
    add_checkpoint_argument(parser)
    add = parser.add_argument
    add("inputs", nargs="+", help="images, videos, folders, or patterns such as 'a/**/*.jpg'")
    add("--out-dir", type=Path, default="predictions", help="default: %(default)s")
    add_device_argument(parser)
    add_graphs_argument(parser)
    add(
        "--score-thr",
        type=score,
        help="draw boxes from this score on (default: the checkpoint's); the JSON has all",
    )
    add("--batch-size", type=positive_integer, help="default: up to 16, by the images' size")


def run(args: argparse.Namespace) -> None:
    if args.config and not names_a_config(args.config):
        args.inputs.insert(0, args.checkpoint)
        args.config, args.checkpoint = None, args.config
    device = usable_device(args.device)
    inputs, errors = find_inputs(args.inputs, args.out_dir)
    # Without one file that opens, there is no need to wait for the model.
    faults = list(takewhile(bool, map(fault_of, inputs)))
    if len(faults) == len(inputs):
        raise InputError("\nerror: ".join(map(str, [*errors, *faults])))
    for error in errors:
        say(f"error: {error}", sys.stderr)
    written = 0
    model = _load(args, inputs, device)
    for outcome in write_results(model, inputs, args.score_thr, args.batch_size):
        if isinstance(outcome, InputError):
            errors.append(outcome)
            say(f"error: {outcome}", sys.stderr)
            continue
        written += 1
        if len(inputs) <= _MOST_LINES:
            say(f"{outcome.input.file}: {outcome.summary}")
    if written:
        say(f"Wrote the results of {written:,} file{'s' * (written > 1)} into {args.out_dir}")
    if errors:
        raise InputError(f"{len(errors):,} of {written + len(errors):,} inputs failed; see above.")


def _load(args: argparse.Namespace, inputs: Sequence[Input], device: torch.device) -> Model:
    """Apart, so that the checkpoint's copy of the weights is freed."""
    with prepared_for(Purpose.PREDICT, args) as prepared:
        require_free_names(inputs, prepared.task)
        return Model(load_trained(prepared, device))
