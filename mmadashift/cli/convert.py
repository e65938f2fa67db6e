"""`mmadashift convert`."""

import argparse
from pathlib import Path

from ..apis.conversion import convert
from ..checkpoints.loading import naming
from ..checkpoints.reading import read_checkpoint
from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="IN.pth", help="bare weights, or as timm saves them")
    parser.add_argument("out", type=Path, metavar="OUT.pth", help="its config becomes OUT.py")
    parser.add_argument("--ema", action="store_true", help="take timm's averaged weights")


def run(args: argparse.Namespace) -> None:
    if args.out.suffix != ".pth":
        raise InputError(f"OUT must name a .pth file, got {args.out}")
    config_file = args.out.with_suffix(".py")
    if taken := [str(path) for path in (args.out, config_file) if path.exists()]:
        raise InputError(f"{' and '.join(taken)} would be overwritten. Choose another name.")
    checkpoint = read_checkpoint(args.checkpoint)
    if checkpoint.get("state_dict_ema") and not args.ema:
        print("The file also has averaged weights, which --ema would take.")
    with naming(args.checkpoint):
        model = convert(checkpoint, args.ema, args.out, config_file).model
    backbone, count = model.backbone, model.head.num_classes
    print(f"ResNet-{backbone.depth} with {backbone.act_cfg}, for {count} classes.")
    print(f"Wrote {args.out} and {config_file}")
