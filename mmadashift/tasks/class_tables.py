"""The table of each class's scores that a validation shows."""

import logging
from collections.abc import Sequence
from typing import Any

from prettytable import PrettyTable

logger = logging.getLogger("mmadashift")
_MOST_ROWS, _WEAKEST = 100, 20


def log_class_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """A row is a class's name, then its main score, then any other numbers."""
    remark = ""
    if len(rows) > _MOST_ROWS:
        remark = f"\nThese are the {_WEAKEST} weakest of {len(rows):,} classes."
        rows = sorted(rows, key=lambda row: row[1])[:_WEAKEST]
    table = PrettyTable(["Class", *columns], align="r")
    table.align["Class"] = "l"
    table.add_rows([list(row) for row in rows])
    for column in columns:
        table.custom_format[column] = lambda _, v: f"{v:.3f}" if isinstance(v, float) else f"{v:,}"
    logger.info(f"{table}{remark}")
