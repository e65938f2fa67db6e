"""Lets one rank write a test's scores (mmengine 0.10).

LoggerHook writes the same JSON file from every rank, which now and then leaves it unreadable.
"""

from typing import Any


def apply(logger_hook: Any) -> None:
    from mmengine.dist import master_only

    logger_hook.dump = master_only(logger_hook.dump)
