"""`mmadashift publish`."""

import argparse
from pathlib import Path

from ..checkpoints.publishing import publish
from ..checkpoints.reading import read_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a path, a URL or hf://OWNER/NAME")
    parser.add_argument("out", type=Path, metavar="OUT.pth", help="becomes OUT-HASH.pth")


def run(args: argparse.Namespace) -> None:
    print(f"Wrote {publish(read_checkpoint(args.checkpoint), args.out)}")
