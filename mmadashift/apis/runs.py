"""Trains and tests."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mmengine.evaluator import DumpResults
from mmengine.fileio import dump
from mmengine.registry import RUNNERS

from ..config.preparation import Prepared
from ..datasets.summary import members
from ..engine.hooks.progress import ProgressHook
from ..errors import InputError
from ..files import write_text, writing
from ..tasks.results.base import run_lengths
from .pictures import PictureHook
from .reporting import ReportHook


class _DumpWhole(DumpResults):
    default_prefix = "predictions"

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        with writing(Path(self.out_file_path)) as partial:
            dump(results, partial, "pkl")
        return {}


class _CocoResults(DumpResults):
    """Writes a detector's answers in COCO's results format, with the data's own ids."""

    default_prefix = "predictions"

    def __init__(self, file: str, dataset: Any) -> None:
        super().__init__("unused.pkl")
        if not (labels := getattr(members(dataset)[0], "cat2label", None)):
            raise InputError("--out FILE.json is for boxes in a folder or in COCO's format.")
        self.out_file_path, self._ids = file, {label: each for each, label in labels.items()}

    def process(self, data_batch: Any, predictions: Sequence[Any]) -> None:
        for sample in predictions:
            found, entries = sample["pred_instances"], []
            columns = (found[key].tolist() for key in ("labels", "scores", "bboxes"))
            for at, (label, score, (x1, y1, x2, y2)) in enumerate(zip(*columns, strict=True)):
                if label in self._ids:
                    entry = dict(
                        image_id=sample["img_id"], category_id=self._ids[label], score=score
                    )
                    if "masks" in found:
                        entry["segmentation"] = run_lengths(found["masks"][at].cpu().numpy())
                    entries.append(dict(entry, bbox=[x1, y1, x2 - x1, y2 - y1]))
            self.results.append(entries)

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        write_text(Path(self.out_file_path), json.dumps([e for each in results for e in each]))
        return {}


def train(prepared: Prepared, verbose: bool, report: bool = False) -> Any:
    """Train, and return the runner."""
    with _runner(prepared, verbose, report) as runner:
        runner.train()
    return runner


def evaluate(
    prepared: Prepared,
    predictions_file: str | None,
    pictures: PictureHook | None,
    verbose: bool,
    report: bool,
) -> None:
    with _runner(prepared, verbose, report) as runner:
        if predictions_file and predictions_file.endswith(".json"):
            dataset = runner.test_dataloader.dataset
            runner.test_evaluator.metrics.append(_CocoResults(predictions_file, dataset))
        elif predictions_file:
            runner.test_evaluator.metrics.append(_DumpWhole(predictions_file))
        if pictures:
            runner.register_hook(pictures)
        runner.test()


@contextmanager
def _runner(prepared: Prepared, verbose: bool, report: bool) -> Iterator[Any]:
    cfg = prepared.cfg
    if cfg.runner_type != "AdaShiftRunner":
        yield RUNNERS.build(cfg)
        return
    if not verbose:
        cfg.brief_terminal = True
    with closing(ProgressHook()) as progress:
        runner = RUNNERS.build(cfg)
        runner.register_hook(ReportHook(prepared.task, report))
        if not verbose:
            runner.register_hook(progress)
        yield runner
