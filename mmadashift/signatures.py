"""The options that a class takes."""

import inspect


def option_names(kind: type) -> list[str]:
    """Those of its `__init__`, and of its bases' for as long as each passes `**options` on."""
    names: list[str] = []
    for owner in (each for each in kind.__mro__ if "__init__" in vars(each)):
        _, *parameters = inspect.signature(vars(owner)["__init__"]).parameters.values()
        names += [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return names
