"""`mmadashift benchmark`."""

import argparse
from pathlib import Path

import torch

from ..analysis.benchmark.subjects import Subject, benchmark, model_subject, site_subject
from ..analysis.benchmark.timing import VARIANTS
from ..analysis.benchmark.workloads import Setting
from ..config.options import Purpose
from ..engine.allocator import keep_freed_memory
from ..engine.determinism import prepare_strict_mode
from ..errors import InputError
from .arguments import add_config_arguments, positive_integer, prepared_for
from .devices import add_device_argument, usable_device

_DTYPES = dict(fp32=torch.float32, fp16=torch.float16, bf16=torch.bfloat16)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, required=False)
    add_device_argument(parser)
    add = parser.add_argument
    add(
        "--site", nargs=4, type=positive_integer, metavar=("N", "C", "H", "W"), help="time one site"
    )
    add("--shortcut", action="store_true", help="give the site a shortcut")
    add("--batch-size", type=positive_integer, help="default: by task and device")
    add("--size", nargs=2, type=positive_integer, metavar=("H", "W"), help="default: by task")
    add("--dtype", choices=_DTYPES, default="fp32", help="fp16 and bf16 use autocast")
    add("--channels-last", action="store_true")
    add("--variants", nargs="+", choices=VARIANTS, default=VARIANTS, help="default: all")
    add("--rounds", type=positive_integer, default=11, help="timings of each variant (default: 11)")
    add("--out-dir", type=Path, default="work_dirs/benchmark", help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
    if (args.config is None) == (args.site is None):
        raise InputError("Give either a config or --site N C H W.")
    if args.site and (args.batch_size or args.size or args.row or args.cfg_options):
        raise InputError("--batch-size, --size, --row and --cfg-options are for a config.")
    if args.config and args.shortcut:
        raise InputError("--shortcut is for --site.")
    prepare_strict_mode()
    layout = torch.channels_last if args.channels_last else torch.contiguous_format
    setting = Setting(usable_device(args.device), _DTYPES[args.dtype], layout)
    if setting.device.type == "cpu":
        keep_freed_memory()

    if args.site:
        scheme = args.activation or "adashift-b"
        subject = site_subject(scheme, tuple(args.site), args.shortcut, setting)
        _measure(subject, ["site", scheme, "shortcut" * args.shortcut], setting, args)
        return
    with prepared_for(Purpose.BUILD, args) as prepared:
        subject = model_subject(prepared, args.batch_size, args.size, setting)
        names = [Path(prepared.cfg.filename).stem, args.row, args.activation]
        _measure(subject, names, setting, args)


def _measure(
    subject: Subject, names: list[str], setting: Setting, args: argparse.Namespace
) -> None:
    shape, layout = "x".join(map(str, subject.shape)), "channels-last" * args.channels_last
    stem = args.out_dir / "_".join(filter(None, [*names, shape, args.dtype, layout]))
    print(benchmark(subject, setting, args.variants, args.rounds, stem))
    print(f"Wrote {stem}.json and {stem}.png")
