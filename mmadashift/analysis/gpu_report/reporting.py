"""Runs the parts within a time limit, and writes what each printed."""

import datetime
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .parts import Part

_LINES_SHOWN = 22


class Outcome(NamedTuple):
    part: Part
    verdict: str
    seconds: float
    output: str


def run_parts(parts: Sequence[Part], folder: Path, at_once: int, deadline: float) -> list[Outcome]:
    """`deadline` is on the monotonic clock. A part that fails does not stop the others."""
    with ThreadPoolExecutor(at_once) as threads:
        return list(threads.map(lambda part: _run(part, folder, deadline, at_once), parts))


def _run(part: Part, folder: Path, deadline: float, at_once: int) -> Outcome:
    start = time.monotonic()
    if start >= deadline:
        return Outcome(part, "NOT RUN: out of time", 0, "")
    threads = max(1, (os.cpu_count() or 1) // at_once)
    environment = dict(OMP_NUM_THREADS=str(min(threads, 8))) | os.environ | dict(HF_HUB_OFFLINE="1")
    with subprocess.Popen(
        part.command,
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=deadline - start)
            verdict = "FAILED" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            output, verdict = process.communicate()[0], "STOPPED: out of time"
    # A run goes on without its kernels or graphs, but it has then shown nothing about them.
    if verdict == "passed" and "kernels failed" in output:
        verdict = "FAILED: the kernels did not run"
    if verdict == "passed" and "goes on without CUDA graphs" in output:
        verdict = "FAILED: the graphs did not run"
    print(f"{part.title}: {verdict}", flush=True)
    return Outcome(part, verdict, time.monotonic() - start, _without_paths(output, folder))


def _without_paths(output: str, folder: Path) -> str:
    """The report is for publishing."""
    output = re.sub(r"/\S*/(?:site|dist)-packages/", "", output).replace(sys.executable, "python")
    for place in (folder, Path(__file__).parents[3]):
        output = output.replace(f"{place}/", "")
    return output


def loop_table(loops: Mapping[str, tuple[str, str, float]], folder: Path) -> list[str]:
    """The lines of a table with each loop that has written its figures."""
    lines = [
        "| Milliseconds a step | Stock, fp32 | Stock, AMP | Ours, AMP | Speed | Target |",
        "|---|---|---|---|---|---|",
    ]
    for at, (title, (_, against, target)) in enumerate(loops.items()):
        for file in (folder / f"loops/{at}").glob("*.json"):
            rows = json.loads(file.read_bytes())["rows"]
            times = {(row["runner"], row["precision"]): 1e3 * row["step"] for row in rows}
            ours, stock = times["ours", "AMP"], [times["stock", each] for each in ("fp32", "AMP")]
            lines.append(
                f"| {title} | {stock[0]:.1f} | {stock[1]:.1f} | {ours:.1f} | "
                f"{times['stock', against] / ours:.2f} times {against} | {target} |"
            )
    return lines


def as_markdown(
    machine: str, outcomes: Sequence[Outcome], seconds: float, table: Sequence[str] = ()
) -> str:
    passed = sum(each.verdict == "passed" for each in outcomes)
    lines = [
        f"# Report of {machine}",
        "",
        f"`make gpu-report` wrote this on {datetime.date.today()}, from generated shapes and "
        f"random weights. {passed} of {len(outcomes)} parts passed, in {seconds:.0f} seconds.",
        "",
        *table,
        "",
        "| Part | Result | Seconds |",
        "|---|---|---|",
        *(f"| {each.part.title} | {each.verdict} | {each.seconds:.0f} |" for each in outcomes),
    ]
    for part, _, _, output in (each for each in outcomes if each.output):
        shown = [" ".join(["$ python", *part.command[1:]]), *output.splitlines()[-_LINES_SHOWN:]]
        lines += ["", f"## {part.title}", "", *(f"    {line}".rstrip() for line in shown)]
    return "\n".join(lines) + "\n"
