"""The checkpoints in a work folder, and which of them a run continues from."""

import re
from pathlib import Path

from ..errors import InputError

# mmengine's name for the file that holds the latest checkpoint's path.
POINTER = "last_checkpoint"
RESUME_ADVICE = "Earlier checkpoints are untouched. Mend that, and continue with --resume."
_NUMBERED = re.compile(r"(?:epoch|iter)_(\d+)\.pth")


def resume_point(work_dir: Path, resume: bool, named: str | None) -> str | None:
    """The checkpoint that a run in this folder continues from, or None for a new run.

    Raises if the run would write over the checkpoints of another.
    """
    source = (named or latest_checkpoint(work_dir)) if resume else None
    _protect_earlier_run(work_dir, source)
    return source


def latest_checkpoint(work_dir: Path) -> str | None:
    pointer = work_dir / POINTER
    recorded = pointer.read_text().strip() if pointer.is_file() else ""
    # The pointer holds an absolute path, which a moved or copied folder has outdated.
    beside = work_dir / Path(recorded).name
    if beside.is_file():
        return str(beside)
    # A run may have died between its first checkpoint and the pointer.
    numbered = numbered_checkpoints(work_dir)
    return str(numbered[-1][1]) if numbered else recorded or None


def numbered_checkpoints(work_dir: Path) -> list[tuple[int, Path]]:
    """With their epochs or steps, in that order."""
    matches = filter(None, (_NUMBERED.fullmatch(path.name) for path in work_dir.glob("*.pth")))
    return sorted((int(match[1]), work_dir / match[0]) for match in matches)


def _protect_earlier_run(work_dir: Path, resume_from: str | None) -> None:
    latest = latest_checkpoint(work_dir)
    if not latest and not any(work_dir.glob("best_*.pth")):
        return
    own_folders = {work_dir.resolve(), Path(latest or work_dir / POINTER).parent.resolve()}
    if not resume_from or Path(resume_from).expanduser().parent.resolve() not in own_folders:
        raise InputError(
            f"{work_dir} holds the checkpoints of an earlier run. "
            "Continue it with --resume, or choose another --work-dir."
        )
