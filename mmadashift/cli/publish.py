"""`mmadashift publish`."""

import argparse
from pathlib import Path

from mmengine.logging import MMLogger

from ..apis.publishing import publish_file, publish_model
from ..checkpoints.reading import read_checkpoint
from ..config.options import Purpose
from ..engine.terminal import make_brief
from .arguments import add_checkpoint_argument, add_config_arguments, prepared_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, required=False)
    add_checkpoint_argument(parser)
    parser.add_argument(
        "out",
        metavar="OUT",
        help="OUT.pth becomes OUT-HASH.pth; OUT.safetensors, or a folder such as OUT/, also gets "
        "a model card",
    )


def run(args: argparse.Namespace) -> None:
    target = Path(args.out)
    if target.is_dir() or args.out.endswith(("/", "\\")):
        target /= "model.safetensors"
    changes = args.config or args.cfg_options or args.row or args.activation
    if changes or target.suffix == ".safetensors":
        with prepared_for(Purpose.PREDICT, args) as prepared:
            written = publish_model(prepared, target)
    else:
        make_brief(MMLogger.get_current_instance())
        written = [publish_file(read_checkpoint(args.checkpoint), target)]
    print(f"Wrote {' and '.join(map(str, written))}")
    if len(written) > 1:
        print("Add the data, the scores and a licence to the card before you upload the folder.")
