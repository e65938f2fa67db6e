"""A report's figures as one HTML page that needs no other file."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from PIL import Image

from .observations import BACKGROUND

_MOST_CURVES, _LARGEST_MATRIX, _MOST_CONFUSIONS = 24, 24, 20


def render_page(figures: Mapping[str, Any], pictures: Mapping[Any, Image.Image]) -> str:
    """Make the page. `pictures` has each listed image, with its labels and answers drawn."""
    names = {each["label"]: each["name"] for each in figures["classes"]}
    confusions = figures["confusions"]
    totals: Counter[int] = Counter()
    for each in confusions:
        totals[each["label"]] += each["count"]
    present = {each[side] for each in confusions for side in ("label", "answer")}
    labels = [label for label in (*names, BACKGROUND) if label in present]
    wrong = (each for each in confusions if each["label"] != each["answer"])
    classes = sorted(
        (c for c in figures["classes"] if c["label"] in present), key=lambda c: c["f1"]
    )
    return _template().render(
        figures,
        names=names | {BACKGROUND: "(background)"},
        weakest_first=classes,
        plotted=[each for each in classes if each["curves"]["recall"][0]][:_MOST_CURVES],
        most_curves=_MOST_CURVES,
        matrix=labels if len(labels) <= _LARGEST_MATRIX else [],
        counts={(each["label"], each["answer"]): each["count"] for each in confusions},
        totals=totals,
        commonest=sorted(wrong, key=lambda each: -each["count"])[:_MOST_CONFUSIONS],
        pictures={source: _embedded(picture) for source, picture in pictures.items()},
    )


@cache
def _template() -> Template:
    loader = PackageLoader(__package__, ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html", globals=dict(points=_points))


def _points(xs: Sequence[float], ys: Sequence[float], defined: Sequence[float]) -> str:
    """A curve in a square of 100, without the points at which nothing right is answered."""
    shown = ((x, y) for x, y, recall in zip(xs, ys, defined, strict=True) if recall)
    return " ".join(f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in shown)


def _embedded(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "jpeg", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
