"""`mmadashift compare`."""

import argparse
import copy
import os
import shlex
from pathlib import Path

from mmengine.config import Config

from ..analysis.comparison.execution import execute, launch_command
from ..analysis.comparison.report import report
from ..analysis.comparison.results import describe_row, describe_run, write_results
from ..analysis.comparison.runs import plan_runs
from ..engine.comparison_lists import published_scores
from ..errors import InputError
from .configs import apply_options, positive_integer, read_config
from .report import add_metric_argument
from .runs import LAUNCHERS, add_data_arguments, apply_data_root, require_device_for_amp
from .train import add_start_arguments, prepare_start


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser, one_model=False)
    add_start_arguments(parser)
    add_metric_argument(parser)
    add = parser.add_argument
    add("--activations", nargs="+", metavar="SCHEME", help="the rows; the first is the baseline")
    add("--rows", nargs="+", help="for a comparison list: these rows alone, the baseline first")
    add("--seeds", type=positive_integer, default=3, help="runs of each row (default: 3)")
    add("--work-dir", type=Path, help="default: work_dirs/LIST, or work_dirs/compare_CONFIG")
    add("--launcher", choices=LAUNCHERS, default="none", help="start each run under this")
    add(
        "--launcher-args",
        type=shlex.split,
        default=[],
        metavar="TEXT",
        help='for torchrun, srun or mpirun, as in --launcher-args="--nproc-per-node 8"',
    )


def run(args: argparse.Namespace) -> None:
    _check_launch(args)
    command = launch_command(args.launcher, args.launcher_args)
    base = read_config(args.config)
    name, is_list = Path(base.filename).stem, "rows" in base
    rows = {row: _row_config(base, row, args) for row in _row_names(base, args)}
    paper = published_scores(base)
    described = [
        dict(describe_row(cfg), name=row, paper=paper.get(row)) for row, cfg in rows.items()
    ]
    work_dir = args.work_dir or Path("work_dirs", name if is_list else f"compare_{name}")
    runs = plan_runs(rows, args.seeds, work_dir)
    for each in runs:
        each.require_same_settings()

    execute(runs, command)

    for row in described:
        row["runs"] = [describe_run(each) for each in runs if each.row == row["name"]]
    results = dict(name=name, paper_setting=base.get("paper_setting"), rows=described)
    write_results(results, work_dir / "results.json")
    report(results, args.metric, work_dir)
    if failed := [each for each in runs if not each.curves().is_finished]:
        raise InputError(
            f"{len(failed)} of {len(runs)} runs failed. The same command tries them again. "
            f"The first one's output is in {failed[0].log_file}"
        )


def _check_launch(args: argparse.Namespace) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("Do not start compare under torchrun: --launcher pytorch starts that.")
    if args.launcher == "none":
        if args.launcher_args:
            raise InputError("--launcher-args needs a --launcher.")
        # Under a launcher, the GPUs may be on other machines.
        require_device_for_amp(args)


def _row_names(base: Config, args: argparse.Namespace) -> list[str]:
    if "rows" in base:
        if args.activations:
            raise InputError(f"{args.config} is a comparison list. Choose from it with --rows.")
        names = args.rows or list(base.rows)
    else:
        if args.rows or not args.activations:
            raise InputError(
                f"{args.config} is not a comparison list, so it needs --activations and no --rows."
            )
        names = args.activations
    if not names or len(set(names)) < len(names):
        raise InputError(f"Each row must be named once, got: {' '.join(map(str, names))}")
    return names


def _row_config(base: Config, row: str, args: argparse.Namespace) -> Config:
    choice = dict(row=row, activation=None) if "rows" in base else dict(row=None, activation=row)
    options = argparse.Namespace(**copy.deepcopy(vars(args)), **choice)
    cfg = apply_data_root(apply_options(copy.deepcopy(base), options), options)
    if not cfg.get("val_dataloader"):
        raise InputError(f"{args.config} has no val_dataloader to score the runs on.")
    cfg.load_from, cfg.resume = None if cfg.get("resume") else cfg.get("load_from"), False
    prepare_start(cfg, options)
    return cfg
