"""What a comparison found, as plain data: all that its reports need, and small enough to keep."""

import copy
import itertools
import json
import re
import statistics
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from ...config.preparation import Prepared
from ...config_parts import dataset_configs
from ...datasets.stand_ins import use_checked_types
from ...errors import InputError
from ...files import replacing
from ..model_cost import count_cost
from .execution import failure_of
from .runs import Run

Results = dict[str, Any]
_FORMAT = 1


def describe_row(prepared: Prepared) -> dict[str, Any]:
    """What is known before training. It builds the model, so a wrong row fails here."""
    cfg = prepared.cfg
    backbone, shape = cfg.model.get("backbone", {}), _first_validation_shape(cfg)
    return dict(
        start=prepared.start.source or "scratch",
        frozen_stages=backbone.get("frozen_stages", -1),
        stock_stages=backbone.get("stock_stages", -1),
        norm="frozen" if backbone.get("norm_eval") else "learns",
        input=shape,
        **count_cost(prepared, shape)._asdict(),
    )


def describe_run(run: Run) -> dict[str, Any]:
    curves = run.curves()
    if not curves.is_finished:
        return dict(seed=run.seed, error=failure_of(run))
    return dict(
        seed=run.seed,
        matching=curves.matching,
        images_per_second=round(statistics.median(curves.images_per_second.values()), 2),
        losses=[[step, round(loss, 4)] for step, loss in sorted(curves.losses.items())],
        metrics=[
            [step, {name: round(value, 4) for name, value in metrics.items()}]
            for step, metrics in sorted(curves.metrics.items())
        ],
    )


def write_results(results: Results, work_dir: Path) -> Path:
    """Returns their folder: a subfolder, if the report in `work_dir` has runs that these lack."""
    names = re.sub(r"[^\w.+-]", "_", "+".join(row["name"] for row in results["rows"]))
    seeds = len(results["rows"][0]["runs"])
    part = work_dir / "reports" / f"{names[:150]}_{seeds}-seeds"
    numbered = (Path(f"{part}-{number}") for number in itertools.count(2))
    for folder in itertools.chain([work_dir, part], numbered):
        file = folder / "results.json"
        with suppress(InputError):  # The file is somebody else's.
            if not file.exists() or _finished(read_results(file)) <= _finished(results):
                break
    with replacing(file) as partial:
        partial.write_text(json.dumps(dict(format=_FORMAT, **results)) + "\n", encoding="utf-8")
    return folder


def _finished(results: Results) -> set[tuple[str, int]]:
    runs = ((row["name"], run) for row in results["rows"] for run in row["runs"])
    return {(name, run["seed"]) for name, run in runs if "error" not in run}


def read_results(path: Path) -> Results:
    try:
        results = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if not isinstance(results, dict) or results.get("format") != _FORMAT or "rows" not in results:
        raise InputError(f"{path} is not a results.json that this `mmadashift compare` writes.")
    return results


def _first_validation_shape(cfg: Config) -> tuple[int, ...]:
    loader = Config(dict(val_dataloader=copy.deepcopy(cfg.val_dataloader)))
    use_checked_types(loader)
    dataset = DATASETS.build({**dataset_configs(loader, "val")[0], "indices": 1})
    return tuple(dataset[0]["inputs"].shape)
