"""`mmadashift test`."""

import argparse
from pathlib import Path

from mmengine.dist import is_main_process

from ..apis.pictures import PictureHook
from ..apis.runs import evaluate
from ..config.data import refuse_writing_into
from ..config.options import Purpose
from ..errors import InputError
from ..files import require_replaceable
from .arguments import add_checkpoint_argument, add_run_arguments, join_launcher, prepared_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, required=False)
    add_checkpoint_argument(parser)
    parser.add_argument(
        "--split", choices=("val", "test"), help="of your own folder (default: val, or else test)"
    )
    parser.add_argument(
        "--out", metavar="FILE", help="save the raw predictions as .pkl, or COCO's results as .json"
    )
    parser.add_argument("--no-report", action="store_true", help="write no report of the mistakes")
    parser.add_argument("--show-dir", type=Path, help="save a picture of each result here")
    parser.add_argument("--show", action="store_true", help="show each result in a window")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each result")
    parser.add_argument("--tta", action="store_true", help="use test-time augmentation")


def run(args: argparse.Namespace) -> None:
    if args.out and not args.out.endswith((".pkl", ".pickle", ".json")):
        raise InputError(f"--out must name a .pkl or a .json file, got {args.out}")
    if args.out:
        require_replaceable(Path(args.out))
    join_launcher(args)
    with prepared_for(Purpose.TEST, args) as prepared:
        if args.show_dir:
            refuse_writing_into(prepared.cfg, args.show_dir, has_pictures=True)
        pictures = None
        if args.show or args.show_dir:
            pictures = PictureHook(prepared.task, args.show_dir, args.show, args.wait_time)
        evaluate(prepared, args.out, pictures, args.verbose, not args.no_report)
    for written in filter(None, (args.out, args.show_dir)) if is_main_process() else ():
        print(f"Wrote {written}")
