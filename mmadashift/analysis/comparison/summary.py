"""Each row's final scores, and its difference from the first row, paired by seed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from ...errors import InputError, suggest
from ...tasks import USUAL_METRICS, in_per_cent
from .results import Results

CONFIDENCE = 0.95


@dataclass
class Summary:
    """A figure is None where there are too few finished runs for it."""

    row: dict[str, Any]
    scores: dict[int, float]
    mean: float | None = None
    deviation: float | None = None
    images_per_second: float | None = None
    paired_differences: tuple[float, ...] = ()
    difference: float | None = None
    interval: tuple[float, float] | None = None
    verdict: str = "no result"


def finished_runs(row: dict[str, Any]) -> list[dict[str, Any]]:
    return [run for run in row["runs"] if "error" not in run]


def choose_metric(results: Results, wanted: str | None) -> str:
    finals = [run["metrics"][-1][1] for row in results["rows"] for run in finished_runs(row)]
    if not finals:
        return wanted or "score"
    known = [name for name in finals[0] if all(name in final for final in finals)]
    if wanted in known or (known and wanted is None):
        return wanted or next((name for name in USUAL_METRICS if name in known), known[0])
    raise InputError(
        f"The runs have no metric {wanted!r} in common.{suggest(wanted or '', known)} "
        f"They have {', '.join(known) or 'none'}."
    )


def score_curve(run: dict[str, Any], metric: str) -> list[tuple[int, float]]:
    """In per cent, as papers give it."""
    scores = ((step, values[metric]) for step, values in run["metrics"] if metric in values)
    return [(step, in_per_cent(metric, score)) for step, score in scores]


def summarise(results: Results, metric: str) -> list[Summary]:
    summaries: list[Summary] = []
    for row in results["rows"]:
        runs = finished_runs(row)
        # The last score, since the best would be chosen on the data that it is reported on.
        summary = Summary(row, {run["seed"]: score_curve(run, metric)[-1][1] for run in runs})
        if runs:
            scores = np.array(list(summary.scores.values()))
            summary.mean = scores.mean()
            summary.deviation = scores.std(ddof=1) if len(runs) > 1 else None
            summary.images_per_second = np.median([run["images_per_second"] for run in runs])
            summary.verdict = "baseline"
            if summaries:
                _compare(summary, summaries[0].scores)
        summaries.append(summary)
    return summaries


def _compare(summary: Summary, baseline: dict[int, float]) -> None:
    pairs = np.array([s - baseline[seed] for seed, s in summary.scores.items() if seed in baseline])
    summary.paired_differences = tuple(pairs)
    summary.difference = pairs.mean() if len(pairs) else None
    if len(pairs) < 2:
        summary.verdict = "one seed cannot tell" if len(pairs) else "no baseline"
        return
    margin = stats.t.ppf((1 + CONFIDENCE) / 2, len(pairs) - 1) * stats.sem(pairs)
    low, high = summary.interval = pairs.mean() - margin, pairs.mean() + margin
    summary.verdict = "higher" if low > 0 else "lower" if high < 0 else "within noise"
