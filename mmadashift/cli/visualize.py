"""`mmadashift visualize`."""

import argparse
from pathlib import Path

from ..analysis.visualization.figures import visualize
from ..apis.trained_model import load_trained, usable_device
from ..config.options import Purpose
from ..datasets.image_files import displayed_size
from ..errors import InputError
from ..files import require_folder
from .arguments import (
    add_checkpoint_argument,
    add_config_arguments,
    add_device_argument,
    prepared_for,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, required=False)
    add_checkpoint_argument(parser)
    parser.add_argument("image", type=Path)
    parser.add_argument(
        "--layers",
        nargs="+",
        metavar="NAME",
        help="such as layer2.0.act3 or 'layer4.*' (default: the first, middle and last)",
    )
    parser.add_argument("--out-dir", type=Path, default="activations", help="default: %(default)s")
    add_device_argument(parser)


def run(args: argparse.Namespace) -> None:
    if not args.image.is_file():
        raise InputError(f"There is no image at {args.image}")
    displayed_size(args.image)
    require_folder(args.out_dir)
    device = usable_device(args.device)
    with prepared_for(Purpose.PREDICT, args) as prepared:
        trained = load_trained(prepared, device)
        for name, file in visualize(trained, args.image, args.layers, args.out_dir):
            print(f"Wrote {file}" if file else f"{name} does not run in a prediction.")
