"""`mmadashift compare`."""

import argparse
import shlex
from pathlib import Path

from ..analysis.comparison.comparing import compare, prepare_rows
from ..analysis.comparison.execution import launch_command
from ..analysis.comparison.report import report
from ..analysis.comparison.results import write_results
from ..config.options import Purpose
from ..config.reading import read_config
from ..errors import InputError
from .arguments import (
    LAUNCHERS,
    add_data_arguments,
    add_training_arguments,
    options_from,
    positive_integer,
)
from .report import add_metric_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser, one_model=False)
    add_training_arguments(parser)
    add_metric_argument(parser)
    add = parser.add_argument
    add("--activations", nargs="+", metavar="SCHEME", help="the rows; the first is the baseline")
    add("--rows", nargs="+", help="for a comparison list: these rows alone, the baseline first")
    add("--seeds", type=positive_integer, default=3, help="runs of each row (default: 3)")
    add("--work-dir", help="default: work_dirs/LIST, or work_dirs/compare_CONFIG")
    add("--launcher", choices=LAUNCHERS, default="none", help="start each run under this")
    add(
        "--launcher-args",
        type=shlex.split,
        default=[],
        metavar="TEXT",
        help='for torchrun, srun or mpirun, as in --launcher-args="--nproc-per-node 8"',
    )


def run(args: argparse.Namespace) -> None:
    command = launch_command(args.launcher, args.launcher_args)
    base = read_config(args.config)
    rows = prepare_rows(base, options_from(args, Purpose.COMPARE), args.activations, args.rows)
    folder = "compare_" * ("rows" not in base) + Path(base.filename).stem
    work_dir = Path(args.work_dir or Path("work_dirs", folder))
    results, failed = compare(base, rows, args.seeds, work_dir, command)
    report(results, args.metric, write_results(results, work_dir))
    if failed:
        raise InputError(
            f"{len(failed)} of {len(rows) * args.seeds} runs failed. "
            f"The same command tries them again. The first one's output is in {failed[0].log_file}"
        )
