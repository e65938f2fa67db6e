"""What the preparation of a config has to tell the run's log."""

from mmengine.config import Config


def note(cfg: Config, text: str) -> None:
    """The run's log does not exist yet. Our runner moves these lines into it."""
    cfg.notes_for_log = [*cfg.get("notes_for_log", []), text]
