"""Draws on an image with Pillow, in little more memory than the image's own.

mmengine's visualizer takes over a hundred bytes a pixel, and has Latin letters alone.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from .fonts import sized_font
from .legend import Legend

_PIXELS_AT_ONCE = 2**21


class Canvas:
    def __init__(self, rgb: NDArray[np.uint8], legend: Legend) -> None:
        self.picture = Image.fromarray(rgb)
        self._pen = ImageDraw.Draw(self.picture)
        self._legend = legend
        self._line = max(round(max(self.picture.size) / 400), 2)
        self._text_size = max(round(max(self.picture.size) / 50), 10)
        self.caption_height = round(1.3 * self._text_size)

    def box(self, corners: Sequence[float], label: int) -> None:
        # A barely trained head can turn a box inside out, or put it far outside.
        reach = 2 * max(self.picture.size)
        x1, y1, x2, y2 = np.nan_to_num(corners).clip(-reach, reach).tolist()
        ordered = (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))
        self._pen.rectangle(ordered, outline=self._legend.colour(label), width=self._line)

    def caption(
        self, x: float, y: float, label: int, score: float | None = None, *, centred: bool = False
    ) -> None:
        """A class's name on its colour, moved inside the picture if need be."""
        text, file = self._legend.caption(label)
        text += "" if score is None else f" {score:.2f}"
        font, height = sized_font(file, self._text_size), self.caption_height
        width = font.getlength(text) + self._text_size / 2
        x, y = np.nan_to_num([x - centred * width / 2, y - centred * height / 2])
        x = max(min(x, self.picture.width - width), 0)
        y = max(min(y, self.picture.height - height), 0)
        colour = self._legend.colour(label)
        ink = "black" if np.dot(colour, [0.3, 0.59, 0.11]) > 140 else "white"
        self._pen.rectangle((x, y, x + width, y + height), fill=colour)
        self._pen.text((x + width / 2, y + height / 2), text, ink, font, anchor="mm")

    def tint(self, labels: NDArray[np.integer], opacity: float) -> None:
        """Colour each pixel by its label. Those that are no class stay as they are."""
        colours = np.zeros((len(self._legend.classes) + 1, 4), np.uint8)
        colours[:-1, :3], colours[:-1, 3] = self._legend.colours, round(255 * opacity)
        for top, band in bands(labels):
            layer = Image.fromarray(colours.take(band, axis=0, mode="clip"))
            self.picture.paste(layer, (0, top), layer)


def bands(labels: NDArray[np.integer]) -> Iterator[tuple[int, NDArray[np.integer]]]:
    """Strips of rows, each with the index of its first. NumPy widens indices to eight bytes."""
    step = max(_PIXELS_AT_ONCE // labels.shape[1], 1)
    return ((top, labels[top : top + step]) for top in range(0, len(labels), step))


def resized_labels(labels: NDArray[np.integer], height: int, width: int) -> NDArray[np.integer]:
    if labels.shape == (height, width):
        return labels
    resized = cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(resized, labels.dtype)


def side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    width, height = pictures[0].size
    joined = Image.new("RGB", (width * len(pictures), height))
    for place, picture in enumerate(pictures):
        joined.paste(picture, (place * width, 0))
    return joined
