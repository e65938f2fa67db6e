"""Trains a comparison's runs one after another, each in a process of its own."""

import os
import re
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from subprocess import STDOUT, Popen, TimeoutExpired
from time import sleep

from filelock import FileLock, Timeout

from ...errors import InputError
from ...progress import progress
from .runs import Run

_SECONDS_BETWEEN_LOOKS = 1
_BAR = "{desc} |{bar}| {n:.1f} of {total} runs, {remaining} left"


def launch_command(launcher: str, launcher_args: Sequence[str]) -> list[str]:
    """What starts `mmadashift train` under this launcher."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("Do not start compare under torchrun: --launcher pytorch starts that.")
    if launcher == "none" and launcher_args:
        raise InputError("--launcher-args needs a --launcher.")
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
    waiting = list(runs)
    # The bar counts runs, and parts of them. With no least step it also moves while one trains.
    options = dict(total=len(runs), initial=_done(runs), bar_format=_BAR, miniters=0, smoothing=0)
    with progress(None, "", sys.stderr, **options) as bar:

        def show(status: str) -> None:
            bar.set_description_str(status, refresh=False)
            bar.update(_done(runs) - bar.n)

        while waiting:
            run = waiting.pop(0)
            run.folder.mkdir(parents=True, exist_ok=True)
            try:
                with FileLock(run.folder / ".lock", timeout=0):
                    if not run.curves().is_finished:
                        bar.write(f"{run}: started")
                        bar.write(f"{run}: {_train(run, command, show)}")
            except Timeout:
                waiting.append(run)
                show(f"{run} is with another command")
                sleep(_SECONDS_BETWEEN_LOOKS)


def _done(runs: Sequence[Run]) -> float:
    return sum(run.share_done() for run in runs)


def failure_of(run: Run) -> str:
    """The cause that an unfinished run gave."""
    if not run.log_file.is_file():
        return "It has not started."
    lines = [line.strip() for line in run.log_file.read_text("utf-8", "replace").splitlines()]
    # A launcher adds its own report after the cause.
    errors = [line for line in lines if re.match(r"error: |(\[rank\d+\]: )?[\w.]+Error: ", line)]
    errors = [line for line in errors if "ChildFailedError" not in line]
    return next(filter(None, reversed(errors or lines)), "").removeprefix("error: ")


def _train(run: Run, command: Sequence[str], show: Callable[[str], None]) -> str:
    """Returns how it ended."""
    run.require_same_settings()
    run.write_config()
    arguments = [
        *command,
        str(run.config_file),
        "--verbose",
        "--work-dir",
        str(run.folder),
        "--resume",
    ]
    with (
        run.log_file.open("w") as log,
        Popen(arguments, stdout=log, stderr=STDOUT) as process,
    ):
        try:
            while process.returncode is None:
                show(f"{run}: {run.share_done():.0%}")
                with suppress(TimeoutExpired):
                    process.wait(_SECONDS_BETWEEN_LOOKS)
        finally:
            process.terminate()
    if run.curves().is_finished:
        return "finished"
    return f"FAILED with status {process.returncode}. See {run.log_file}"
