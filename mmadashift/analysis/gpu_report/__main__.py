"""`python -m mmadashift.analysis.gpu_report`."""

import argparse
import os
import re
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import torch

from ...files import free_name, require_folder, write_text
from .data import write_data, write_photos
from .parts import benchmarks, checks, loops_for
from .reporting import as_markdown, loop_table, run_parts

# Of the time, so that a check that hangs leaves some for the benchmarks.
_SHARE_OF_CHECKS = 0.35


def main() -> int:
    parser = argparse.ArgumentParser(description="Check and time the CUDA path.")
    add = parser.add_argument
    add("--out-dir", type=Path, default="docs/results", help="default: %(default)s")
    add("--seconds", type=int, default=560, help="the time limit (default: %(default)s)")
    add("--cpu", action="store_true", help="try the report itself, at small sizes")
    args, start = parser.parse_args(), time.monotonic()
    if args.cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        sys.exit("torch sees no GPU. To try the report itself without one, add --cpu.")
    require_folder(args.out_dir)
    name, cores, has_card = "the CPU", os.cpu_count() or 1, not args.cpu
    at_once = cores
    if has_card:
        name = torch.cuda.get_device_name()
        # 5 GiB of the card for each part is an estimate.
        at_once = min(
            cores, max(1, torch.cuda.get_device_properties(0).total_memory // (5 * 2**30))
        )
    with tempfile.TemporaryDirectory() as scratch:
        folder, share = Path(scratch), _SHARE_OF_CHECKS if has_card else 0.8
        write_data(folder / "data", 640 if has_card else 40)
        write_photos(folder / "data", 30 if has_card else 2)
        outcomes = run_parts(checks(has_card), folder, at_once, start + share * args.seconds)
        outcomes += run_parts(benchmarks(has_card), folder, 1, start + args.seconds)
        table = loop_table(loops_for(has_card), folder)
    machine = f"{name}, with torch {version('torch')}"
    file = free_name(args.out_dir / f"{re.sub(r'[^a-z0-9]+', '-', name.lower())}.md")
    write_text(file, as_markdown(machine, outcomes, time.monotonic() - start, table))
    print(f"Wrote {file}")
    return int(any(each.verdict != "passed" for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
