"""The error that users can mend themselves."""

from collections.abc import Sequence


class InputError(ValueError):
    """A wrong config, file or option. Commands print it without a traceback."""


def abridge(names: Sequence[str], shown: int = 3) -> str:
    """List the first few names, for a message."""
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest
