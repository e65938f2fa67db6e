"""mmengine's logger hook, except that one rank writes a test's scores."""

from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import LoggerHook


class FirstRankLoggerHook(LoggerHook):
    """All ranks write the same JSON file otherwise, which now and then leaves it unreadable."""

    @master_only
    def after_test_epoch(self, *args: Any, **kwargs: Any) -> None:
        super().after_test_epoch(*args, **kwargs)
