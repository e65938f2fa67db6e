"""The options that a class takes."""

import inspect
from collections.abc import Iterable

from .errors import refuse_unknown


def require_known_options(options: Iterable[str], *kinds: type) -> None:
    """Raise for an option that none of these classes takes."""
    known = [_option_names(kind) for kind in kinds]
    if kinds and None not in known:
        refuse_unknown(options, [name for each in known for name in each or ()], kinds[0].__name__)


def _option_names(kind: type) -> list[str] | None:
    """Its own, and its bases' while each has `**options`. None if those end up elsewhere."""
    names: list[str] = []
    for owner in (each for each in kind.__mro__ if "__init__" in vars(each)):
        _, *parameters = inspect.signature(vars(owner)["__init__"]).parameters.values()
        names += [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            return names
    return None
