"""Comparison lists: configs with `rows`, each of which is one run."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..errors import InputError, suggest
from ..shipped import shipped_configs
from .reading import blaming
from .start import set_pretrained

# `paper` is the published score, and changes nothing.
_FIELDS = ("activation", "pretrained", "options", "paper")


def select_row(cfg: Config, name: str | None) -> dict[str, Any]:
    """Turn a comparison list into the config of one of its rows, and return that row.

    The row's activation is left to the caller, which applies it as it does --activation.
    """
    rows = cfg.pop("rows", None)
    cfg.pop("paper_setting", None)
    if rows is None:
        if name is not None:
            raise InputError(f"--row needs a comparison list, and {cfg.filename} has no rows.")
        return {}
    if name not in rows:
        problem = "needs --row" if name is None else f"has no row {name!r}"
        raise InputError(
            f"The comparison list {cfg.filename} {problem}.{suggest(name or '', rows)} "
            f"Its rows are {', '.join(rows)}."
        )
    row = rows[name]
    if unknown := [field for field in row if field not in _FIELDS]:
        raise InputError(f"The row {name} has {unknown[0]!r}. A row takes {', '.join(_FIELDS)}.")
    with blaming(cfg.filename):
        if "pretrained" in row:
            set_pretrained(cfg, row["pretrained"])
        cfg.merge_from_dict(row.get("options", {}))
    return row


def published_scores(cfg: Config) -> dict[str, float]:
    """By row; or for a shipped config, by scheme, from the lists that vary its activation alone."""
    if "rows" in cfg:
        return {name: row["paper"] for name, row in cfg.rows.items() if "paper" in row}
    scores: dict[str, float] = {}
    for name, path in shipped_configs().items():
        if name.startswith("compare_") and Path(cfg.filename).name in path.read_text("utf-8"):
            listed = Config.fromfile(path)
            rows = listed.pop("rows").values()
            if listed.to_dict() == cfg.to_dict():
                scores |= {
                    row["activation"]: row["paper"]
                    for row in rows
                    if row.keys() == {"activation", "paper"} and isinstance(row["activation"], str)
                }
    return scores
