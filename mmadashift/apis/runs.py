"""Trains and tests."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mmengine.evaluator import DumpResults
from mmengine.fileio import dump
from mmengine.registry import RUNNERS

from ..config.preparation import Prepared
from ..engine.hooks.progress import ProgressHook
from ..files import writing
from .pictures import PictureHook


class _DumpWhole(DumpResults):
    default_prefix = "predictions"

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        with writing(Path(self.out_file_path)) as partial:
            dump(results, partial, "pkl")
        return {}


def train(prepared: Prepared, verbose: bool) -> Any:
    """Returns the runner."""
    with _runner(prepared, verbose) as runner:
        runner.train()
    return runner


def evaluate(
    prepared: Prepared, predictions_file: str | None, pictures: PictureHook | None, verbose: bool
) -> None:
    with _runner(prepared, verbose) as runner:
        if predictions_file:
            runner.test_evaluator.metrics.append(_DumpWhole(predictions_file))
        if pictures:
            runner.register_hook(pictures)
        runner.test()


@contextmanager
def _runner(prepared: Prepared, verbose: bool) -> Iterator[Any]:
    cfg = prepared.cfg
    if verbose or cfg.runner_type != "AdaShiftRunner":
        yield RUNNERS.build(cfg)
        return
    cfg.brief_terminal = True
    with closing(ProgressHook()) as progress:
        runner = RUNNERS.build(cfg)
        runner.register_hook(progress)
        yield runner
