"""Comparison lists: configs with `rows`, each of which is one run."""

from mmengine.config import Config

from ..errors import InputError, suggest

# `paper` is the published score, and changes nothing.
_FIELDS = ("activation", "pretrained", "options", "paper")


def select_row(cfg: Config, name: str | None) -> None:
    """Turn a comparison list into the config of one of its rows."""
    rows = cfg.pop("rows", None)
    cfg.pop("paper_setting", None)
    if rows is None:
        if name is not None:
            raise InputError(f"--row needs a comparison list, and {cfg.filename} has no rows.")
        return
    if name not in rows:
        problem = "needs --row" if name is None else f"has no row {name!r}"
        raise InputError(
            f"The comparison list {cfg.filename} {problem}.{suggest(name or '', rows)} "
            f"Its rows are {', '.join(rows)}."
        )
    row = rows[name]
    if unknown := [field for field in row if field not in _FIELDS]:
        raise InputError(f"The row {name} has {unknown[0]!r}. A row takes {', '.join(_FIELDS)}.")
    if "activation" in row:
        cfg.model.backbone.act_cfg = row["activation"]
    if "pretrained" in row:
        cfg.model.backbone.init_cfg = dict(type="Pretrained", checkpoint=row["pretrained"])
    cfg.merge_from_dict(row.get("options", {}))
