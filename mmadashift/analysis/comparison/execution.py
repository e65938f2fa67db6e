"""Trains a comparison's runs one after another, each in a process of its own."""

import re
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from subprocess import STDOUT, Popen, TimeoutExpired
from time import monotonic, sleep

from filelock import FileLock, Timeout

from ...checkpoints.work_dir import latest_checkpoint
from ...engine.curves import forget_curves
from ...errors import InputError
from .runs import Run

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_BETWEEN_LOGGED_LINES = 60


def launch_command(launcher: str, launcher_args: Sequence[str]) -> list[str]:
    """What starts `mmadashift train` under this launcher."""
    python = [sys.executable]
    start = dict(
        none=python,
        pytorch=[*python, "-m", "torch.distributed.run", *launcher_args],
        slurm=["srun", *launcher_args, *python],
        mpi=["mpirun", *launcher_args, *python],
    )
    if not shutil.which(program := start[launcher][0]):
        raise InputError(f"--launcher {launcher} needs the program {program}, which is missing.")
    return [*start[launcher], "-m", "mmadashift", "train", "--launcher", launcher]


def execute(runs: Sequence[Run], command: Sequence[str]) -> None:
    """Finish every run that can be finished. Several commands may share the same runs."""
    # A scheduler's stop must reach the run too, as Ctrl+C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _work_through(runs, command)
    except KeyboardInterrupt:
        raise InputError("Stopped. The same command continues from here.") from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _work_through(runs: Sequence[Run], command: Sequence[str]) -> None:
    progress = _Progress(runs)
    waiting = list(runs)
    while waiting:
        run = waiting.pop(0)
        run.folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(run.folder / ".lock", timeout=0):
                if not run.curves().is_finished:
                    _train(run, command, progress)
        except Timeout:
            waiting.append(run)
            progress.show(f"{run} is with another command")
            sleep(_SECONDS_BETWEEN_LOOKS)


def failure_of(run: Run) -> str:
    """The cause that an unfinished run gave."""
    if not run.log_file.is_file():
        return "It has not started."
    lines = [line.strip() for line in run.log_file.read_text("utf-8", "replace").splitlines()]
    # A launcher adds its own report after the cause.
    errors = [line for line in lines if re.match(r"error: |(\[rank\d+\]: )?[\w.]+Error: ", line)]
    errors = [line for line in errors if "ChildFailedError" not in line]
    return next(filter(None, reversed(errors or lines)), "").removeprefix("error: ")


def _train(run: Run, command: Sequence[str], progress: "_Progress") -> None:
    run.require_same_settings()
    run.write_config()
    if not latest_checkpoint(run.folder):
        forget_curves(run.folder)
    arguments = [*command, str(run.config_file), "--work-dir", str(run.folder), "--resume"]
    progress.say(f"{run}: started")
    with (
        run.log_file.open("w") as log,
        Popen(arguments, stdout=log, stderr=STDOUT) as process,
    ):
        try:
            while process.returncode is None:
                progress.show(f"{run}: {run.curves().share_done:.0%}")
                with suppress(TimeoutExpired):
                    process.wait(_SECONDS_BETWEEN_LOOKS)
        finally:
            process.terminate()
    if run.curves().is_finished:
        progress.say(f"{run}: finished")
    else:
        progress.abandoned += 1 - run.curves().share_done
        progress.say(f"{run}: FAILED with status {process.returncode}. See {run.log_file}")


class _Progress:
    """One line that rewrites itself in a terminal, and a line each minute in a log."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.abandoned = 0.0
        self.finished: set[Path] = set()
        self.started = self.shown = monotonic()
        self.done_at_start = self._done()

    def show(self, status: str) -> None:
        if sys.stdout.isatty():
            print(f"\r\x1b[K{self._line(status)}", end="", flush=True)
        elif monotonic() - self.shown > _SECONDS_BETWEEN_LOGGED_LINES:
            self.say(status)

    def say(self, status: str) -> None:
        self.shown = monotonic()
        print("\r\x1b[K" * sys.stdout.isatty() + self._line(status), flush=True)

    def _done(self) -> float:
        curves = {run.folder: run.curves() for run in self.runs if run.folder not in self.finished}
        done = len(self.finished) + sum(each.share_done for each in curves.values())
        self.finished |= {folder for folder, each in curves.items() if each.is_finished}
        return done

    def _line(self, status: str) -> str:
        done = self._done()
        left = len(self.runs) - done - self.abandoned
        estimate = ""
        if done > self.done_at_start and left > 0:
            seconds = (monotonic() - self.started) * left / (done - self.done_at_start)
            estimate = f", about {timedelta(seconds=round(seconds))} left"
        return f"[{done:.1f} of {len(self.runs)} runs{estimate}] {status}"
