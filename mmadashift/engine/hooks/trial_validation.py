"""Validates on two images before training, so that a fault there does not wait for an epoch."""

import copy
import io
from contextlib import redirect_stdout
from typing import Any

import torch
from mmengine.hooks import CheckpointHook, EarlyStoppingHook, Hook
from mmengine.runner import Runner

from ...errors import InputError, abridge, suggest
from ...tasks.classification.class_accuracy import ClassAccuracy

# Those known to work on a part of the data, and to write nothing.
_TRIED_METRICS = {"Accuracy", "CocoMetric", "IoUMetric", "SingleLabelMetric", "VOCMetric"}


class TrialValidationHook(Hook):
    priority = "LOW"

    def before_train(self, runner: Runner) -> None:
        if runner.val_loop is None:
            return
        metrics = getattr(runner.val_evaluator, "metrics", [])
        metrics = [metric for metric in metrics if not isinstance(metric, ClassAccuracy)]
        tried = [copy.copy(metric) for metric in metrics if _can_try(metric)]
        try:
            names = _score_names(runner, tried)
        except InputError:
            raise
        except Exception as error:  # Whatever the validation itself would raise.
            raise InputError(
                f"A trial of the validation failed ({type(error).__name__}: {error}). "
                "Check that val_dataloader and val_evaluator suit the model."
            ) from error
        if names and len(tried) == len(metrics):
            for hook in runner.hooks:
                if isinstance(hook, CheckpointHook) and hook.save_best:
                    _require_scores("save_best", hook.key_indicators, names)
                elif isinstance(hook, EarlyStoppingHook):
                    _require_scores("Early stopping", [hook.monitor], names)


def _can_try(metric: Any) -> bool:
    is_known = any(kind.__name__ in _TRIED_METRICS for kind in type(metric).__mro__)
    return is_known and not getattr(metric, "format_only", False)


def _score_names(runner: Runner, metrics: list[Any]) -> list[str]:
    """Empty if a metric gives no score, as a stock one does where nothing is detected."""
    if not metrics:
        return []
    model, loader = getattr(runner.model, "module", runner.model), runner.val_dataloader
    for metric in metrics:
        metric.results = []
    model.eval()
    with torch.no_grad():
        for index in range(min(2, len(loader.dataset))):
            batch = loader.collate_fn([loader.dataset[index]])
            outputs = [
                each.to_dict() if hasattr(each, "to_dict") else each
                for each in model.val_step(batch)
            ]
            for metric in metrics:
                metric.process(batch, outputs)
    model.train()
    # These scores mean nothing, so nobody must see them.
    runner.logger.disabled = True
    try:
        with redirect_stdout(io.StringIO()):
            scores = [metric.compute_metrics(metric.results) for metric in metrics]
    finally:
        runner.logger.disabled = False
    pairs = zip(metrics, scores, strict=True)
    return (
        ["/".join(filter(None, (m.prefix, name))) for m, each in pairs for name in each]
        if all(scores)
        else []
    )


def _require_scores(user: str, needed: list[str], names: list[str]) -> None:
    for wanted in needed:
        if wanted != "auto" and wanted not in names:
            whole = [name for name in names if name.endswith(f"/{wanted}")]
            advice = f" Did you mean {whole[0]!r}?" if whole else suggest(wanted, names)
            raise InputError(
                f"{user} names {wanted!r}, which the validation does not report.{advice} "
                f"It reports {abridge(names, 12)}."
            )
