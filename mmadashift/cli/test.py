"""`mmadashift test`."""

import argparse
from pathlib import Path

from mmengine.config import Config
from mmengine.evaluator import DumpResults
from mmengine.registry import RUNNERS

from ..checkpoints.reading import require_source
from ..datasets.locations import dataset_configs, require_data
from ..engine.activation_choice import adopt_checkpoint
from ..engine.pictures import PictureHook
from ..engine.tasks import task_of
from ..errors import InputError
from .runs import add_run_arguments, load_run_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("checkpoint", help="a path, a URL or hf://OWNER/NAME")
    parser.add_argument("--out", metavar="FILE.pkl", help="save the raw predictions")
    parser.add_argument("--show-dir", type=Path, help="save a picture of each result here")
    parser.add_argument("--show", action="store_true", help="show each result in a window")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each result")
    parser.add_argument("--tta", action="store_true", help="use test-time augmentation")


def run(args: argparse.Namespace) -> None:
    if args.out and not args.out.endswith((".pkl", ".pickle")):
        raise InputError(f"--out must name a .pkl file, got {args.out}")
    cfg = load_run_config(args)
    require_data(cfg, ["test"])
    cfg.load_from = require_source(args.checkpoint)
    cfg.resume = False
    adopt_checkpoint(cfg, cfg.load_from, follow_activation=bool(args.activation))
    if args.amp:
        cfg.test_cfg.fp16 = True
    if args.tta:
        _enable_tta(cfg)

    runner = RUNNERS.build(cfg)
    if args.out:
        runner.test_evaluator.metrics.append(DumpResults(args.out))
    if args.show or args.show_dir:
        runner.register_hook(PictureHook(task_of(cfg), args.show_dir, args.show, args.wait_time))
    runner.test()


def _enable_tta(cfg: Config) -> None:
    if "tta_model" not in cfg or "tta_pipeline" not in cfg:
        raise InputError("--tta needs a tta_model and a tta_pipeline in the config.")
    if "data_preprocessor" in cfg:
        cfg.model.setdefault("data_preprocessor", cfg.pop("data_preprocessor"))
    cfg.model = dict(**cfg.tta_model, module=cfg.model)
    for dataset in dataset_configs(cfg, "test"):
        dataset.pipeline = cfg.tta_pipeline
