"""A model's classes, with the colour and the caption of each."""

import colorsys
import logging
import unicodedata
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from .fonts import USUAL_FONT, font_for

# In a checkpoint's dataset_meta: the threshold with the best F1 in its validation.
THRESHOLD_KEY = "score_thr"
_DEFAULT_THRESHOLD = 0.3
_LONGEST_CAPTION = 40
_GOLDEN_RATIO = 0.618034


class Legend:
    def __init__(self, dataset_meta: Mapping[str, Any]) -> None:
        self.classes = tuple(map(str, dataset_meta.get("classes") or ()))
        self._palette: Any = dataset_meta.get("palette")
        # The least score of a box that is drawn, unless the caller names another.
        self.threshold: float = dataset_meta.get(THRESHOLD_KEY, _DEFAULT_THRESHOLD)
        self._captions: dict[int, tuple[str, str]] = {}
        self._has_noted = False

    def name(self, label: int) -> str:
        if label >= len(self.classes):
            raise InputError(
                f"The model predicts class {label}, but its data set names {len(self.classes)} "
                "classes. Train it with num_classes set to that number."
            )
        return self.classes[label]

    @cached_property
    def colours(self) -> NDArray[np.uint8]:
        """A row of RGB for each class: the data set's own, or else hues that lie far apart."""
        count = len(self.classes)
        # mmdet also takes the name of a palette, or one colour for all.
        rows = self._palette[:count] if np.ndim(self._palette) == 2 else None
        if rows is not None and np.shape(rows) == (count, 3):
            return np.array(rows, np.uint8)
        hues = [
            colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.8, 1 - label % 3 / 6)
            for label in range(count)
        ]
        return (255 * np.array(hues)).astype(np.uint8).reshape(count, 3)

    def colour(self, label: int) -> tuple[int, ...]:
        return tuple(self.colours[label % len(self.colours)].tolist()) if self.classes else (0,) * 3

    def caption(self, label: int) -> tuple[str, str]:
        """The text that stands for a class, and its font's file."""
        if label not in self._captions:
            self._captions[label] = self._choose_caption(label)
        return self._captions[label]

    def _choose_caption(self, label: int) -> tuple[str, str]:
        name = self.classes[label] if label < len(self.classes) else str(label)
        # macOS stores the names of folders decomposed, and Korean then falls apart.
        text = " ".join(unicodedata.normalize("NFC", name).split())[:_LONGEST_CAPTION]
        if font := font_for(text):
            return text, font
        if not self._has_noted:
            self._has_noted = True
            logging.getLogger("mmadashift").warning(
                f"No installed font has the characters of {name!r}, so such classes are drawn as "
                "their numbers. For Chinese, Japanese and Korean, install Noto Sans CJK."
            )
        return str(label), USUAL_FONT
