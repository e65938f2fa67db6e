"""`mmadashift report`."""

import argparse
from pathlib import Path

from ..analysis.comparison.report import report
from ..analysis.comparison.results import read_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, help="the results.json that compare wrote")
    add_metric_argument(parser)
    parser.add_argument("--out-dir", type=Path, help="default: the folder of the results")


def add_metric_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metric", help="the score to compare (default: top-1, box mAP or mIoU)")


def run(args: argparse.Namespace) -> None:
    report(read_results(args.results), args.metric, args.out_dir or args.results.parent)
