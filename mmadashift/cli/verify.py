"""`mmadashift verify`."""

import argparse
import tempfile
from pathlib import Path

from ..engine.run_config import drop_amp_without_gpu
from ..engine.verification import Trace, first_difference, trace_run
from ..errors import InputError
from .configs import positive_integer
from .runs import add_data_arguments, load_data_config
from .train import add_start_arguments, prepare_start

_CAUSES = dict(
    batch="The data differ. Look for a transform or sampler with a random generator of its own.",
    output="The batch was the same. Look for a layer or a start with randomness of its own.",
    model="The losses were the same. Look at the backward pass, the optimiser and the hooks.",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add_start_arguments(parser)
    parser.add_argument("--steps", type=positive_integer, default=6, help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
    if args.steps < 2:
        raise InputError("--steps must be at least 2, to leave room for an interruption.")
    cfg = load_data_config(args)
    if cfg.get("randomness", {}).get("seed") is None:
        raise InputError("This config has no seed, so its runs differ. Set randomness.seed.")
    cfg.val_dataloader = None
    cfg.load_from, cfg.resume = None if cfg.get("resume") else cfg.get("load_from"), False
    drop_amp_without_gpu(cfg)
    prepare_start(cfg, args)

    with tempfile.TemporaryDirectory(prefix="verify") as folder:
        print(f"Training {args.steps} steps.", flush=True)
        expected = trace_run(cfg, Path(folder, "first"), args.steps)
        steps = len(expected)
        print("Training them again.", flush=True)
        _compare("A second run", expected, trace_run(cfg, Path(folder, "second"), steps))
        if steps < 2:
            raise InputError("The whole run has one step, so it cannot be interrupted.")
        print(f"Stopping after step {steps // 2}, and resuming.", flush=True)
        resumed = trace_run(cfg, Path(folder, "resumed"), steps // 2)
        resumed |= trace_run(cfg, Path(folder, "resumed"), steps, resume=True)
        _compare(f"A run resumed after step {steps // 2}", expected, resumed)
    print(f"Verified: a second run and a resumed run repeat all {steps} steps bit for bit.")


def _compare(subject: str, expected: Trace, actual: Trace) -> None:
    if difference := first_difference(expected, actual):
        cause = _CAUSES[difference.tensor.partition(".")[0]]
        raise InputError(
            f"{subject} first differs at step {difference.step}, in {difference.tensor}. {cause}"
        )
