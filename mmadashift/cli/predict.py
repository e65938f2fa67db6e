"""`mmadashift predict`."""

import argparse
from pathlib import Path

from ..apis.image_results import find_images, write_image_results
from ..apis.pictures import DEFAULT_SCORE_THR
from ..apis.trained_model import load_trained
from ..config.options import Purpose
from .arguments import add_config_arguments, prepared_for
from .devices import add_device_argument, usable_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="a path, a URL or hf://OWNER/NAME")
    parser.add_argument("images", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument("--out-dir", type=Path, default="predictions", help="default: %(default)s")
    add_device_argument(parser)
    parser.add_argument(
        "--score-thr",
        type=float,
        default=DEFAULT_SCORE_THR,
        help="draw the boxes that score above this (default: %(default)s); the JSON has all",
    )


def run(args: argparse.Namespace) -> None:
    device, images = usable_device(args.device), find_images(args.images, args.out_dir)
    with prepared_for(Purpose.PREDICT, args) as prepared:
        trained = load_trained(prepared, device)
        for image, file in write_image_results(trained, images, args.out_dir, args.score_thr):
            print(f"{image} -> {file}")
