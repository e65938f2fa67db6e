"""A comparison's plots."""

import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .summary import CONFIDENCE, Summary, finished_runs, score_curve

# Okabe and Ito's colours, which stay apart under colour blindness. The baseline is grey.
_COLOURS = ("#666666", "#e69f00", "#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")
_DASHES = ("-", "--", ":", "-.")
_STYLE: Any = {
    "text.parse_math": False,
    "svg.hashsalt": "mmadashift",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def curves_svg(summaries: Sequence[Summary], metric: str) -> str:
    with matplotlib.rc_context(_STYLE):
        legend_rows = -(-len(summaries) // 5)
        figure = Figure(figsize=(10, 3.6 + 0.25 * legend_rows), layout="constrained")
        loss, score = figure.subplots(1, 2)
        lines = _draw_curves(loss, summaries, lambda run: run["losses"], marker="")
        _draw_curves(score, summaries, lambda run: score_curve(run, metric), marker="o")
        loss.set(xlabel="Step", title="Training loss")
        score.set(xlabel="Step", title=f"Validation {metric}")
        names = [each.row["name"] for each in summaries]
        figure.legend(lines, names, loc="outside lower center", ncols=5, frameon=False)
        return _as_svg(figure)


def differences_svg(summaries: Sequence[Summary], metric: str) -> str:
    baseline, *others = summaries
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 0.9 + 0.4 * len(others)), layout="constrained")
        axes = figure.subplots()
        axes.axvline(0, color=_COLOURS[0], linewidth=1)
        for place, each in enumerate(others, start=1):
            colour = _COLOURS[place % len(_COLOURS)]
            pairs = each.paired_differences
            if each.interval:
                axes.plot(each.interval, [place] * 2, color=colour, linewidth=8, alpha=0.3)
            axes.plot(pairs, [place] * len(pairs), "o", color=colour, markersize=5)
        axes.set_yticks(range(1, len(summaries)), [each.row["name"] for each in others])
        axes.set_ylim(len(others) + 0.6, 0.4)
        axes.set_xlabel(
            f"{metric} minus that of {baseline.row['name']}: "
            f"each seed, and the {CONFIDENCE:.0%} interval of the mean"
        )
        return _as_svg(figure)


def _draw_curves(
    axes: Axes, summaries: Sequence[Summary], curve_of: Callable[[Any], Any], marker: str
) -> list[Any]:
    """Each row's mean over the seeds, in a band from the lowest seed to the highest."""
    lines = []
    for index, each in enumerate(summaries):
        by_step = defaultdict(list)
        for run in finished_runs(each.row):
            for step, value in curve_of(run):
                by_step[step].append(value)
        steps = sorted(by_step)
        low, mean, high = ([f(by_step[step]) for step in steps] for f in (min, np.mean, max))
        lap, colour = divmod(index, len(_COLOURS))
        style: Any = dict(linestyle=_DASHES[lap % len(_DASHES)], marker=marker, markersize=3)
        lines += axes.plot(steps, mean, color=_COLOURS[colour], **style)
        axes.fill_between(steps, low, high, color=_COLOURS[colour], alpha=0.15, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return lines


def _as_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
