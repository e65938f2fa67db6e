"""Lets a work folder have one training run at a time."""

import errno
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from mmengine.dist import broadcast_object_list, is_main_process

from ..errors import InputError
from ..files import remove_partial_files

logger = logging.getLogger("mmadashift")


@contextmanager
def sole_run_in(work_dir: Path) -> Iterator[None]:
    """Call this on every rank."""
    with ExitStack() as stack:
        is_ours = [True]
        if is_main_process():
            is_ours = [_lock(stack.enter_context((work_dir / ".training.lock").open("a")))]
        broadcast_object_list(is_ours)
        if not is_ours[0]:
            raise InputError(
                f"Another run is training in {work_dir} right now. "
                "Wait for it, stop it, or choose another --work-dir."
            )
        if is_main_process():
            remove_partial_files(work_dir)
        yield


def _lock(file: IO[str]) -> bool:
    """Unlike filelock's, this lock is not inherited by loader workers, which outlive a kill."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        logger.warning(
            f"This file system has no locks ({error.strerror}). Start no second run here."
        )
    return True
