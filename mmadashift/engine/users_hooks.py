"""Finds out whether a hook that we do not know runs at some point of a loop."""

from functools import cache
from typing import Any

from ..known_code import is_users_own


def users_hook_in(runner: Any, stages: str) -> bool:
    """`stages` has the names of hook methods, with spaces between them."""
    return any(_has_own_code(kind, stages) for kind in map(type, runner.hooks))


@cache
def _has_own_code(kind: type, stages: str) -> bool:
    # mmengine's `before_train_iter` and `before_val_iter` both call `_before_iter`, and so on.
    names = stages.split()
    names += [f"_{n.partition('_')[0]}_{n.rpartition('_')[2]}" for n in names]
    return any(is_users_own(base) and vars(base).keys() & names for base in kind.__mro__)
