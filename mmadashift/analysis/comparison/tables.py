"""A comparison's summaries as text: table cells, sentences and CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from prettytable import PrettyTable

from .summary import CONFIDENCE, Summary

Cells = dict[str, str]


def score_cells(summaries: Sequence[Summary], metric: str) -> list[Cells]:
    has_paper = any(each.row["paper"] is not None for each in summaries)
    return [
        {
            "Row": each.row["name"],
            "Seeds": f"{len(each.scores)} of {len(each.row['runs'])}",
            metric: _show("{:.2f}", each.mean) + _show(" ± {:.2f}", each.deviation),
            "Difference": _show("{:+.2f}", each.difference),
            f"{CONFIDENCE:.0%} interval": _show("{0[0]:+.2f} to {0[1]:+.2f}", each.interval),
            "Verdict": each.verdict,
            **({"Paper": _show("{}", each.row["paper"])} if has_paper else {}),
        }
        for each in summaries
    ]


def setting_cells(summaries: Sequence[Summary]) -> list[Cells]:
    return [
        {
            "Row": each.row["name"],
            "Parameters": f"{each.row['parameters']:,}",
            "FLOPs": _flops(each.row["flops"]),
            "Images/s": _show("{:.1f}", each.images_per_second),
            "Starting weights": str(each.row["start"]),
            "Frozen": _stages(each.row["frozen_stages"]),
            "Left stock": _stages(each.row["stock_stages"]),
            "Norms": each.row["norm"],
            "Activations": _matching(each),
        }
        for each in summaries
    ]


def findings(summaries: Sequence[Summary]) -> list[str]:
    baseline, *others = summaries
    wording = {
        "higher": "Higher than {}, beyond noise",
        "lower": "Lower than {}, beyond noise",
        "within noise": "Within noise of {}, so these runs establish no difference",
        "one seed cannot tell": "Paired with {} by one seed, too few to tell an effect from noise",
        "no baseline": "Without a finished run of {} to compare with",
    }
    sentences = [
        f"{start.format(baseline.row['name'])}: {', '.join(names)}."
        for verdict, start in wording.items()
        if (names := [each.row["name"] for each in others if each.verdict == verdict])
    ]
    if unmatched := [each.row["name"] for each in summaries if "unmatched" in _matching(each)]:
        sentences.append(
            f"Started from weights of another activation, unmatched: {', '.join(unmatched)}."
        )
    return sentences + [
        f"Failed: {each.row['name']}, seed {run['seed']}. {run['error']}"
        for each in summaries
        for run in each.row["runs"]
        if "error" in run
    ]


def as_text(rows: Sequence[Cells]) -> str:
    table = PrettyTable(list(rows[0]), align="l")
    table.add_rows([[printable(cell) for cell in row.values()] for row in rows])
    return table.get_string()


def printable(text: str) -> str:
    """Control characters would act on the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def as_csv(summaries: Sequence[Summary], metric: str) -> str:
    settings = ("paper", "parameters", "flops", "start", "frozen_stages", "stock_stages", "norm")
    rows = [
        dict(
            row=each.row["name"],
            metric=metric,
            seeds=len(each.scores),
            mean=each.mean,
            std=each.deviation,
            difference=each.difference,
            **dict(zip(("low", "high"), each.interval or (None, None), strict=True)),
            verdict=each.verdict,
            images_per_second=each.images_per_second,
            **{name: each.row[name] for name in settings},
            matching=_matching(each),
            **{f"seed_{run['seed']}": each.scores.get(run["seed"]) for run in each.row["runs"]},
        )
        for each in summaries
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _csv_cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _csv_cell(value: Any) -> Any:
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return round(float(value), 4) if isinstance(value, float) else value


def _matching(summary: Summary) -> str:
    starts = (run.get("matching") for run in summary.row["runs"])
    return ", ".join(dict.fromkeys(filter(None, starts)))


def _show(pattern: str, value: Any) -> str:
    return "" if value is None else pattern.format(value)


def _flops(count: int | None) -> str:
    if count is None:
        return "not counted"
    return f"{count / 1e9:.2f}G" if count >= 1e9 else f"{count / 1e6:.1f}M"


def _stages(last: int) -> str:
    return "none" if last < 0 else "stem" if last == 0 else f"to stage {last}"
