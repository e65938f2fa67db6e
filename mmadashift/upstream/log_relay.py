"""Shows this package's log lines in the running mmengine log (mmengine 0.10).

mmengine's loggers stand apart from Python's, and the layers cannot use them: they need torch alone.
"""

import logging
from types import ModuleType


def apply(mmengine_logging: ModuleType) -> None:
    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            mmengine_logging.print_log(record.getMessage(), "current", record.levelno)

    logger = logging.getLogger("mmadashift")
    logger.addHandler(Relay())
    logger.setLevel(logger.level or logging.INFO)
    logger.propagate = False
