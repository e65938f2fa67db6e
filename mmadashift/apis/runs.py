"""Trains and tests."""

from mmengine.evaluator import DumpResults
from mmengine.registry import RUNNERS

from ..config.preparation import Prepared
from .pictures import PictureHook


def train(prepared: Prepared) -> None:
    RUNNERS.build(prepared.cfg).train()


def evaluate(
    prepared: Prepared, predictions_file: str | None, pictures: PictureHook | None
) -> None:
    runner = RUNNERS.build(prepared.cfg)
    if predictions_file:
        runner.test_evaluator.metrics.append(DumpResults(predictions_file))
    if pictures:
        runner.register_hook(pictures)
    runner.test()
