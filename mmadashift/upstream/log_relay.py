"""Shows this package's log lines in the running mmengine log (mmengine 0.10).

mmengine's loggers stand apart from Python's, and the layers cannot use them: they need torch alone.
"""

import logging
from types import ModuleType


def apply(mmengine_logging: ModuleType) -> None:
    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            current = mmengine_logging.MMLogger.get_current_instance()
            # The mark lets a line through to a brief terminal.
            current.log(record.levelno, record.getMessage(), extra=dict(is_ours=True))

    logger = logging.getLogger("mmadashift")
    logger.addHandler(Relay())
    logger.setLevel(logger.level or logging.INFO)
    logger.propagate = False
