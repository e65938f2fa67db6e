"""The error that users can mend themselves."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """A wrong config, file or option. Commands print it without a traceback."""


def abridge(names: Sequence[str], shown: int = 3) -> str:
    """List the first few names, for a message."""
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, if any is near."""
    by_lower_case = {each.lower(): each for each in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def refuse_unknown(options: Iterable[str], known: Sequence[str], owner: str) -> None:
    for name in options:
        if name not in known:
            raise InputError(f"{owner} has no option {name!r}.{suggest(name, known)}")
