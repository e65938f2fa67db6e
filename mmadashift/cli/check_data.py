"""`mmadashift check-data`."""

import argparse
from pathlib import Path

from ..apis.data_check import check_data
from ..config.options import Purpose
from .arguments import add_config_arguments, prepared_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--data-root", help="the data set's folder")
    parser.add_argument(
        "--out-dir", type=Path, default="work_dirs/check_data", help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> None:
    with prepared_for(Purpose.CHECK_DATA, args) as prepared:
        sheet = args.out_dir / f"{Path(args.data_root or prepared.cfg.filename).resolve().stem}.png"
        print(check_data(prepared, sheet))
    print(f"Drew samples with their labels in {sheet}")
