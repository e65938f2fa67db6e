"""`mmadashift train`."""

import argparse
from pathlib import Path

from mmengine.dist import is_main_process

from ..apis.outcome import outcome_of
from ..apis.runs import train
from ..checkpoints.work_dir import latest_checkpoint
from ..config.options import Purpose
from ..engine.runner import AdaShiftRunner
from ..engine.terminal import say
from .advice import command_line
from .arguments import add_run_arguments, add_training_arguments, join_launcher, prepared_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_training_arguments(parser)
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
    parser.add_argument("--no-report", action="store_true", help="write no report of the mistakes")


def run(args: argparse.Namespace) -> None:
    join_launcher(args)
    with prepared_for(Purpose.TRAIN, args) as prepared:
        try:
            runner = train(prepared, args.verbose, not args.no_report)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_how_to_resume(args, Path(prepared.cfg.work_dir))) from None
    if isinstance(runner, AdaShiftRunner) and is_main_process():
        lines, prediction = outcome_of(runner)
        if prediction:
            lines += ["To predict:", f"  {command_line(['predict', *prediction])}"]
        say("\n".join(lines))


def _how_to_resume(args: argparse.Namespace, work_dir: Path) -> str:
    if not (latest := latest_checkpoint(work_dir)):
        return "No checkpoint was written yet, so the same command starts again."
    if args.launcher != "none":
        return f"To continue from {latest}, give the same command with --resume."
    # The last --resume counts.
    arguments = [*args.argv, *["--resume"] * (args.resume != "auto")]
    return f"To continue from {latest}:\n  {command_line(arguments)}"
