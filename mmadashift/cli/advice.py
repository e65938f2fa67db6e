"""Commands that a user can paste."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path


def command_line(arguments: Sequence[str]) -> str:
    """A script of ours may have been run by a Python whose programs are not on the PATH."""
    found = shutil.which("mmadashift")
    is_ours = found and Path(found).parent == Path(sys.executable).parent
    start = ["mmadashift"] if is_ours else [sys.executable, "-m", "mmadashift"]
    return shlex.join([*start, *arguments])
