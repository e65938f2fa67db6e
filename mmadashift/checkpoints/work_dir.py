"""The checkpoints in a work folder: writing one so that no crash leaves half, and finding them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError

# mmengine's name for the file that holds the latest checkpoint's path.
POINTER = "last_checkpoint"
RESUME_ADVICE = "Earlier checkpoints are untouched. Mend that, and continue with --resume."
_NUMBERED = re.compile(r"(?:epoch|iter)_(\d+)\.pth")


@contextmanager
def replacing(target: Path, advice: str = "") -> Iterator[Path]:
    """Give a path to write to. Once that is whole and on the disk, it becomes `target`."""
    partial = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        _flush(partial)
        partial.replace(target)
        if os.name == "posix":
            _flush(target.parent)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. {advice}") from error
    finally:
        if partial.is_file():
            partial.unlink()


def latest_checkpoint(work_dir: Path) -> str | None:
    pointer = work_dir / POINTER
    recorded = pointer.read_text().strip() if pointer.is_file() else ""
    # The pointer holds an absolute path, which a moved or copied folder has outdated.
    beside = work_dir / Path(recorded).name
    if beside.is_file():
        return str(beside)
    # A run may have died between its first checkpoint and the pointer.
    matches = filter(None, (_NUMBERED.fullmatch(path.name) for path in work_dir.glob("*.pth")))
    last = max(matches, key=lambda match: int(match[1]), default=None)
    return str(work_dir / last[0]) if last else recorded or None


def protect_earlier_run(work_dir: Path, resume_from: str | None) -> None:
    """Raise if training here would write over the checkpoints of another run."""
    latest = latest_checkpoint(work_dir)
    if not latest and not any(work_dir.glob("best_*.pth")):
        return
    own_folders = {work_dir.resolve(), Path(latest or work_dir / POINTER).parent.resolve()}
    if not resume_from or Path(resume_from).expanduser().parent.resolve() not in own_folders:
        raise InputError(
            f"{work_dir} holds the checkpoints of an earlier run. "
            "Continue it with --resume, or choose another --work-dir."
        )


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
