"""`mmadashift export`."""

import argparse
from pathlib import Path

import torch

from ..engine.onnx_export import export_onnx
from ..engine.trained_model import load_trained
from ..errors import InputError
from .configs import add_config_arguments, load_config, positive_integer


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
    cfg = load_config(args)
    trained = load_trained(
        cfg, args.checkpoint, torch.device("cpu"), follow_activation=bool(args.activation)
    )
    for shape, error in export_onnx(trained, cfg.default_scope, args.size, args.out).items():
        print(f"ONNX Runtime agrees with PyTorch to {error:.1e} at {'×'.join(map(str, shape))}.")
    print(f"Wrote {args.out}")
