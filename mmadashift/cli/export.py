"""`mmadashift export`."""

import argparse
from pathlib import Path

import torch

from ..apis.onnx_export import export_onnx
from ..apis.trained_model import load_trained
from ..config.options import Purpose
from ..errors import InputError
from ..files import require_replaceable
from .arguments import add_config_arguments, positive_integer, prepared_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="a path, a URL or hf://OWNER/NAME")
    parser.add_argument("out", type=Path, metavar="OUT.onnx")
    parser.add_argument(
        "--size",
        nargs=2,
        type=positive_integer,
        default=(224, 224),
        metavar=("H", "W"),
        help="the size to trace at, near which the file is checked (default: 224 224)",
    )


def run(args: argparse.Namespace) -> None:
    if args.out.suffix != ".onnx":
        raise InputError(f"OUT must name a .onnx file, got {args.out}")
    if min(args.size) < 64:
        raise InputError("--size must be at least 64, so that the last map has several pixels.")
    require_replaceable(args.out)
    with prepared_for(Purpose.PREDICT, args) as prepared:
        errors = export_onnx(load_trained(prepared, torch.device("cpu")), args.size, args.out)
    for shape, error in errors.items():
        print(f"ONNX Runtime agrees with PyTorch to {error:.1e} at {'×'.join(map(str, shape))}.")
    print(f"Wrote {args.out}")
