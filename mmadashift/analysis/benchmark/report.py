"""A benchmark's results as rows, a table and a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from prettytable import PrettyTable

from .timing import PHASES, Timing

Row = dict[str, Any]
_COLOURS = dict(stock="#8c8c8c", plain="#e69f00", fused="#009e73", swapped="#56b4e9")


def summarise(
    results: Sequence[Timing], batch_size: int, seconds_at_copy_speed: Mapping[str, float]
) -> list[Row]:
    """Make the rows. Speed is stock's time over the variant's in each round, to cancel drift."""
    stock = {result.phase: result for result in results if result.variant == "stock"}
    rows = []
    for result in results:
        reference, median = stock[result.phase], float(np.median(result.seconds))
        speeds = np.divide(reference.seconds, result.seconds)
        row: Row = dict(
            variant=result.variant,
            phase=result.phase,
            seconds=result.seconds,
            median_seconds=median,
            quartile_seconds=np.percentile(result.seconds, [25, 75]).tolist(),
            images_per_second=batch_size / median,
            speed=float(np.median(speeds)),
            speed_quartiles=np.percentile(speeds, [25, 75]).tolist(),
        )
        if result.saved_bytes and reference.saved_bytes:
            row |= dict(
                saved_bytes=result.saved_bytes, memory=result.saved_bytes / reference.saved_bytes
            )
        if seconds_at_copy_speed:
            row["bandwidth_share"] = seconds_at_copy_speed[result.phase] / median
        rows.append(row)
    return rows


def format_table(rows: Sequence[Row]) -> str:
    table = PrettyTable(align="r")
    for row in rows:
        low, high = row["quartile_seconds"]
        cells = {
            "phase": row["phase"],
            "variant": row["variant"],
            "median ms": f"{1e3 * row['median_seconds']:.2f}",
            "IQR ms": f"{1e3 * (high - low):.2f}",
            "images/s": f"{row['images_per_second']:.1f}",
            "speed vs stock": "{:.2f} ({:.2f}-{:.2f})".format(
                row["speed"], *row["speed_quartiles"]
            ),
            "saved MiB": f"{row['saved_bytes'] / 2**20:.1f}" if "memory" in row else "",
            "vs stock": f"{row['memory']:.2f}" if "memory" in row else "",
        }
        if "bandwidth_share" in row:
            cells["of copy speed"] = f"{row['bandwidth_share']:.0%}"
        table.field_names = list(cells)
        table.add_row(list(cells.values()))
    return table.get_string()


def save_plot(rows: Sequence[Row], title: str, path: Path) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    figure.suptitle(title, fontsize=10, parse_math=False, wrap=True)
    panels = [(phase, "speed", f"{phase.title()} speed (higher is better)") for phase in PHASES]
    panels.append(("training", "memory", "Saved for backward (lower is better)"))
    for axes, (phase, key, label) in zip(figure.subplots(1, 3, sharey=True), panels, strict=True):
        shown = [row for row in rows if row["phase"] == phase][::-1]
        values = np.array([row[key] for row in shown])
        names = [row["variant"] for row in shown]
        spread = abs(np.array([row["speed_quartiles"] for row in shown]).T - values)
        colours = [_COLOURS[name.removesuffix("-compiled")] for name in names]
        bars = axes.barh(names, values, xerr=spread if key == "speed" else None, color=colours)
        axes.bar_label(bars, fmt="%.2f", label_type="center")
        axes.axvline(1, color="black", linewidth=0.8, linestyle=":", zorder=0)
        axes.set_title(label, fontsize=10)
        axes.set_xlabel("× stock, with quartiles" if key == "speed" else "× stock")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, format="png", dpi=130)
