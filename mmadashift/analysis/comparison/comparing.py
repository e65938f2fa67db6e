"""A whole comparison: its rows prepared, its runs trained, and its results gathered."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from ...config.comparison_lists import published_scores
from ...config.options import Options
from ...config.preparation import Prepared, prepare
from ...config.unknown_options import naming_unknown_options
from ...errors import InputError
from ...files import require_folder
from .execution import execute
from .results import Results, describe_row, describe_run
from .runs import Run, plan_runs


def prepare_rows(
    base: Config, options: Options, activations: Sequence[str] | None, rows: Sequence[str] | None
) -> dict[str, Prepared]:
    """The rows of a comparison list, or a row for each activation of any other config."""
    if "rows" in base:
        if activations:
            raise InputError(f"{base.filename} is a comparison list. Choose from it with --rows.")
        names = rows or list(base.rows)
        choices = [replace(options, row=name) for name in names]
    else:
        if rows or not activations:
            raise InputError(
                f"{base.filename} is not a comparison list, "
                "so it needs --activations and no --rows."
            )
        names, choices = activations, [replace(options, activation=name) for name in activations]
    if not names or len(set(names)) < len(names):
        raise InputError(f"Each row must be named once, got: {' '.join(map(str, names))}")
    prepared = {name: prepare(base, choice) for name, choice in zip(names, choices, strict=True)}
    if not all(each.cfg.get("val_dataloader") for each in prepared.values()):
        raise InputError(f"{base.filename} has no val_dataloader to score the runs on.")
    return prepared


def compare(
    base: Config, rows: Mapping[str, Prepared], seeds: int, work_dir: Path, command: Sequence[str]
) -> tuple[Results, list[Run]]:
    """`command` starts one run. Returns the results, and the runs that failed."""
    require_folder(work_dir)
    paper, described = published_scores(base), []
    for name, row in rows.items():
        with naming_unknown_options(row.cfg):
            described.append(dict(describe_row(row), name=name, paper=paper.get(name)))
    runs = plan_runs(rows, seeds, work_dir)
    for run in runs:
        run.require_same_settings()

    execute(runs, command)

    for each in described:
        each["runs"] = [describe_run(run) for run in runs if run.row == each["name"]]
    name = Path(base.filename).stem
    results = dict(name=name, paper_setting=base.get("paper_setting"), rows=described)
    return results, [run for run in runs if not run.curves().is_finished]
