"""`mmadashift export`."""

import argparse
import json
from pathlib import Path

import torch

from ..apis.onnx.export import export_onnx
from ..apis.trained_model import load_trained
from ..config.options import Purpose
from ..errors import InputError, abridge
from ..files import require_replaceable
from .arguments import add_checkpoint_argument, add_config_arguments, positive_integer, prepared_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, required=False)
    add_checkpoint_argument(parser)
    parser.add_argument("out", type=Path, metavar="OUT.onnx")
    parser.add_argument(
        "--size",
        nargs=2,
        type=positive_integer,
        default=(224, 224),
        metavar=("H", "W"),
        help="the size to trace at, near which the file is checked (default: 224 224)",
    )
    parser.add_argument(
        "--raw", action="store_true", help="leave a detector's outputs undecoded, and without NMS"
    )


def run(args: argparse.Namespace) -> None:
    if args.out.suffix != ".onnx":
        raise InputError(f"OUT must name a .onnx file, got {args.out}")
    if min(args.size) < 64:
        raise InputError("--size must be at least 64, so that the last map has several pixels.")
    require_replaceable(args.out)
    with prepared_for(Purpose.PREDICT, args) as prepared:
        trained = load_trained(prepared, torch.device("cpu"))
        errors, outputs, resize = export_onnx(trained, args.size, args.out, args.raw)
    for shape, error in errors.items():
        print(f"ONNX Runtime agrees with PyTorch to {error:.1e} at {'×'.join(map(str, shape))}.")
    print(f"Wrote {args.out}, which returns {abridge(outputs)}.")
    rule = json.dumps(resize, default=str)
    print(f"Its metadata has the classes, the normalisation and this resize rule: {rule}")
