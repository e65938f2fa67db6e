"""What the preparation of a config has to tell the run's log and its checkpoints."""

from typing import Any

from mmengine.config import Config


def note(cfg: Config, text: str) -> None:
    """The run's log does not exist yet. Our runner moves these lines into it."""
    cfg.notes_for_log = [*cfg.get("notes_for_log", []), text]


def remember(cfg: Config, **choices: Any) -> None:
    """Our runner saves these in each checkpoint, so that `test` and `predict` need no flags."""
    cfg.chosen = {**cfg.get("chosen", {}), **choices}
