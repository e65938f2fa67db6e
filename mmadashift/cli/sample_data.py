"""`mmadashift sample-data`."""

import argparse
from pathlib import Path

from ..datasets.shapes import write_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a new or empty folder")


def run(args: argparse.Namespace) -> None:
    write_shapes(args.folder, train_images=640, val_images=64)
    print(f"Wrote shapes in COCO's layout to {args.folder}")
