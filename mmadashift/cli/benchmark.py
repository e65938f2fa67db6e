"""`mmadashift benchmark`."""

import argparse
import json
from functools import partial
from pathlib import Path

import torch

from ..analysis.benchmark import VARIANTS, copy_bandwidth, describe_machine, measure
from ..analysis.benchmark_report import format_table, save_plot, summarise
from ..analysis.workloads import Setting, model_workload, site_workload
from ..engine.allocator import keep_freed_memory
from ..engine.determinism import prepare_strict_mode
from ..errors import InputError
from .configs import add_config_arguments, load_config, positive_integer
from .devices import add_device_argument, usable_device

_DTYPES = dict(fp32=torch.float32, fp16=torch.float16, bf16=torch.bfloat16)
# For each task: the batch size on a CPU and on a GPU, and the image's height and width.
_DEFAULT_INPUTS = dict(
    mmpretrain=(16, 128, 224, 224), mmdet=(2, 2, 800, 1333), mmseg=(2, 6, 512, 512)
)
# The fewest reads and writes of a map that BatchNorm and any activation need: without a
# shortcut, and with one.
_LEAST_PASSES = dict(training=(8, 10), inference=(2, 3))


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

    at_copy_speed = {}
    if args.site:
        shape, scheme = tuple(args.site), args.activation or "adashift-b"
        names = ["site", scheme, "shortcut" * args.shortcut]
        build = partial(site_workload, scheme, shape, args.shortcut, setting)
        x = setting.random(shape, setting.dtype)
        seconds_per_pass = x.nbytes / copy_bandwidth(x)
        at_copy_speed = {k: n[args.shortcut] * seconds_per_pass for k, n in _LEAST_PASSES.items()}
    else:
        scheme, cfg = args.activation, load_config(args)
        # As in training: on CUDA it changes which convolutions run.
        torch.use_deterministic_algorithms(cfg.get("randomness", {}).get("deterministic", False))
        on_cpu, on_gpu, *size = _DEFAULT_INPUTS[cfg.default_scope]
        batch_size = args.batch_size or (on_cpu if setting.device.type == "cpu" else on_gpu)
        shape = (batch_size, cfg.model.backbone.get("in_channels", 3), *(args.size or size))
        names = [Path(cfg.filename).stem, args.row, scheme]
        build = partial(model_workload, cfg, shape, setting)
    names += ["x".join(map(str, shape)), args.dtype, "channels-last" * args.channels_last]
    name = "_".join(filter(None, names))
    args.out_dir.mkdir(parents=True, exist_ok=True)

    rows = summarise(measure(build, args.variants, args.rounds), shape[0], at_copy_speed)
    machine = describe_machine(setting)
    title = "{name}: {device}, {threads} threads, torch {torch}".format(name=name, **machine)
    print(f"{title}\n{format_table(rows)}")
    stem = args.out_dir / name
    report = dict(name=name, machine=machine, shape=shape, rows=rows)
    Path(f"{stem}.json").write_text(json.dumps(report, indent=2), encoding="utf-8")
    save_plot(rows, title, Path(f"{stem}.png"))
    print(f"Wrote {stem}.json and {stem}.png")
