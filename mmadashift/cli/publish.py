"""`mmadashift publish`."""

import argparse
from pathlib import Path

from ..checkpoints.publishing import publish
from ..checkpoints.reading import read_checkpoint
from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a path, a URL or hf://OWNER/NAME")
    parser.add_argument("out", type=Path, metavar="OUT.pth", help="becomes OUT-HASH.pth")


def run(args: argparse.Namespace) -> None:
    if args.out.is_dir():
        raise InputError(f"OUT must name a file, and {args.out} is a folder.")
    print(f"Wrote {publish(read_checkpoint(args.checkpoint), args.out)}")
