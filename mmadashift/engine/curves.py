"""A run's progress, loss and scores, in one file whatever its logging back ends are."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

FILE = "curves.jsonl"


@dataclass
class Curves:
    """Each curve goes by the number of steps taken."""

    total_steps: int = 0
    # How the activations were matched to the starting weights.
    matching: str = ""
    losses: dict[int, float] = field(default_factory=dict)
    images_per_second: dict[int, float] = field(default_factory=dict)
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)

    @property
    def share_done(self) -> float:
        return max(self.losses, default=0) / max(self.total_steps, 1)

    @property
    def score_names(self) -> list[str]:
        return list(dict.fromkeys(name for scores in self.metrics.values() for name in scores))

    @property
    def is_finished(self) -> bool:
        return self.total_steps in self.metrics

    def restart(self, saved_step: int, step: int) -> None:
        """Forget what came after a checkpoint, and count in the steps of the resumed run."""
        for curve in (self.losses, self.images_per_second, self.metrics):
            kept: Any = {s * step // saved_step: v for s, v in curve.items() if 0 < s <= saved_step}
            curve.clear()
            curve.update(kept)


def read_curves(work_dir: Path) -> Curves:
    curves, path = Curves(), work_dir / FILE
    for line in path.read_text("utf-8", "replace").splitlines() if path.is_file() else ():
        # A killed run can leave half a line.
        with suppress(json.JSONDecodeError, KeyError, TypeError):
            entry = json.loads(line)
            step, curves.total_steps = entry["step"], entry["of"]
            if "saved_step" in entry:
                curves.restart(entry["saved_step"], step)
            elif "matching" in entry:
                curves.matching = entry["matching"]
            elif "metrics" in entry:
                curves.metrics[step] = entry["metrics"]
            else:
                curves.losses[step] = entry["loss"]
                curves.images_per_second[step] = entry["images_per_second"]
    return curves


def append(work_dir: Path, lines: str) -> None:
    with (work_dir / FILE).open("a", encoding="utf-8") as file:
        file.write(f"\n{lines}")


def draw_curves(curves: Curves, metric: str | None, file: Path) -> None:
    panels = {"Training loss": (curves.losses, "")}
    if metric:
        scores = {step: each[metric] for step, each in curves.metrics.items() if metric in each}
        panels[f"Validation {metric}"] = scores, "o"
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(5 * len(panels), 3.6))
        figure.subplots_adjust(left=0.14 / len(panels), right=0.96, bottom=0.14, top=0.9)
        (row,) = figure.subplots(1, len(panels), squeeze=False)
        for axes, (title, (points, marker)) in zip(row, panels.items(), strict=True):
            steps = sorted(points)
            axes.plot(steps, [points[step] for step in steps], marker=marker, markersize=4)
            axes.set(title=title, xlabel="Step", xlim=(0, 1.02 * curves.total_steps))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(file, format="png", dpi=100)
