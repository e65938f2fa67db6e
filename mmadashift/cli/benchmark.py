"""`mmadashift benchmark`."""

import argparse
from pathlib import Path

import torch
from mmengine.device import get_device

from ..analysis.benchmark.dry_run import dry_run
from ..analysis.benchmark.loop import benchmark_loop
from ..analysis.benchmark.subjects import Subject, benchmark, model_subject, site_subject
from ..analysis.benchmark.timing import VARIANTS
from ..analysis.benchmark.workloads import Setting, site_workload
from ..apis.trained_model import usable_device
from ..config.options import Purpose
from ..engine.allocator import keep_freed_memory
from ..engine.determinism import prepare_strict_mode
from ..errors import InputError
from .arguments import (
    add_config_arguments,
    add_device_argument,
    add_graphs_argument,
    positive_integer,
    positive_number,
    prepared_for,
)

_DTYPES = dict(fp32=torch.float32, fp16=torch.float16, bf16=torch.bfloat16)
_OF_LOOP = ("data_root", "image_size", "seconds", "no_graphs")
_OF_MODELS = ("site", "size", "dtype", "channels_last", "variants", "rounds", "device")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, required=False)
    add_device_argument(parser)
    add = parser.add_argument
    add(
        "--site", nargs=4, type=positive_integer, metavar=("N", "C", "H", "W"), help="time one site"
    )
    add("--loop", action="store_true", help="time the whole training loop beside the stock runner")
    add("--data-root", help="for --loop: the data set's folder")
    add("--image-size", type=positive_integer, metavar="PIXELS", help="for --loop: as in train")
    add("--seconds", type=positive_number, help="for --loop: to time each run for (default: 10)")
    add_graphs_argument(parser)
    add("--shortcut", action="store_true", help="give the site a shortcut")
    add("--batch-size", type=positive_integer, help="default: by task and device")
    add("--size", nargs=2, type=positive_integer, metavar=("H", "W"), help="default: by task")
    add("--dtype", choices=_DTYPES, default="fp32", help="fp16 and bf16 use autocast")
    add("--channels-last", action=argparse.BooleanOptionalAction, help="default: the config's")
    add("--dry-run", action="store_true", help="count a site's work on CUDA; needs no GPU")
    add("--variants", nargs="+", choices=VARIANTS, default=VARIANTS, help="default: all")
    add("--rounds", type=positive_integer, default=11, help="timings of each variant (default: 11)")
    add("--out-dir", type=Path, default="work_dirs/benchmark", help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
    if (args.config is None) == (args.site is None):
        raise InputError("Give either a config or --site N C H W.")
    if args.site and (args.batch_size or args.size or args.row or args.cfg_options):
        raise InputError("--batch-size, --size, --row and --cfg-options are for a config.")
    if args.config and (args.shortcut or args.dry_run):
        raise InputError(f"{'--shortcut' if args.shortcut else '--dry-run'} is for --site.")
    misplaced = _OF_MODELS if args.loop else _OF_LOOP
    defaults = dict(dtype="fp32", variants=VARIANTS, rounds=11, device=get_device())
    for name in (
        name for name in misplaced if vars(args)[name] not in (None, defaults.get(name, False))
    ):
        raise InputError(f"--{name.replace('_', '-')} is {'not ' if args.loop else ''}for --loop.")
    prepare_strict_mode()
    if args.loop:
        _measure_loop(args)
        return
    device = usable_device("cpu" if args.dry_run else args.device)
    if device.type == "cpu":
        keep_freed_memory()

    if args.site:
        scheme, setting = args.activation or "adashift-b", _setting(args, device, False)
        site = (scheme, tuple(args.site), args.shortcut, setting)
        if args.dry_run:
            print(dry_run(site_workload(*site, stock=False)))
        else:
            _measure(
                site_subject(*site),
                ["site", scheme, "shortcut" if args.shortcut else ""],
                setting,
                args,
            )
        return
    with prepared_for(Purpose.BUILD, args) as prepared:
        setting = _setting(args, device, prepared.cfg.get("channels_last", False))
        subject = model_subject(prepared, args.batch_size, args.size, setting)
        names = [Path(prepared.cfg.filename).stem, args.row, args.activation]
        _measure(subject, names, setting, args)


def _measure_loop(args: argparse.Namespace) -> None:
    # No weights are fetched.
    args.cfg_options = {"model.backbone.init_cfg": None, "load_from": None} | (
        args.cfg_options or {}
    )
    with prepared_for(Purpose.VERIFY, args) as prepared:
        cfg, size = prepared.cfg, args.image_size and f"{args.image_size}px"
        names = [Path(cfg.filename).stem, args.row, args.activation, "loop"]
        names += [f"batch{cfg.train_dataloader.batch_size}", size, args.no_graphs and "no-graphs"]
        file = args.out_dir / f"{'_'.join(filter(None, names))}.json"
        print(benchmark_loop(prepared, args.seconds or 10, file))
    print(f"Wrote {file}")


def _setting(args: argparse.Namespace, device: torch.device, is_usually_last: bool) -> Setting:
    is_last = is_usually_last if args.channels_last is None else args.channels_last
    layout = torch.channels_last if is_last else torch.contiguous_format
    return Setting(device, _DTYPES[args.dtype], layout)


def _measure(
    subject: Subject, names: list[str], setting: Setting, args: argparse.Namespace
) -> None:
    shape = "x".join(map(str, subject.shape))
    layout = "channels-last" if setting.memory_format is torch.channels_last else ""
    stem = args.out_dir / "_".join(filter(None, [*names, shape, args.dtype, layout]))
    print(benchmark(subject, setting, args.variants, args.rounds, stem))
    print(f"Wrote {stem}.json and {stem}.png")
