"""How an image becomes a network's input, as facts that a program without OpenMMLab can follow."""

from typing import Any, NamedTuple

import numpy as np

from ...config_parts import type_name
from ...tasks.image_sizes import sides_of
from ..prediction import prediction_steps
from ..trained_model import TrainedModel, input_normalisation


class Padding(NamedTuple):
    """On the right and below. A detector's file does this itself."""

    # The pipeline's own, which boxes may reach into: to a height and width, a square or a multiple.
    size: tuple[int, int] = (1, 1)
    to_square: bool = False
    multiple: int = 1
    value: tuple[float, ...] = (0.0,)
    # The preprocessor's, after that.
    batch_multiple: int = 1
    batch_value: float = 0.0


def padding_of(trained: TrainedModel) -> Padding:
    """The values are those of normalised pixels."""
    preprocessor = trained.model.data_preprocessor
    padding = Padding(
        batch_multiple=getattr(preprocessor, "pad_size_divisor", 1),
        batch_value=float(getattr(preprocessor, "pad_value", 0)),
    )
    for step in (each for each in prediction_steps(trained) if type_name(each) == "Pad"):
        mean, std, channel_order = input_normalisation(trained.model)
        value = step.get("pad_val", 0)
        bgr = np.ravel(value.get("img", 0) if isinstance(value, dict) else value)
        width, height = step.get("size") or (1, 1)
        padding = padding._replace(
            size=(height, width),
            to_square=bool(step.get("pad_to_square")),
            multiple=step.get("size_divisor") or 1,
            value=tuple(((bgr[:: -1 if channel_order == "RGB" else 1] - mean) / std).tolist()),
        )
    return padding


def resize_rule(trained: TrainedModel, *, pads_itself: bool) -> dict[str, Any]:
    """The mode is "other" where the steps are none that docs/deployment.md describes."""
    steps = [
        step
        for step in prediction_steps(trained)[1:]
        if not type_name(step).startswith("Pack") and not (pads_itself and type_name(step) == "Pad")
    ]
    rule: dict[str, Any] = dict(mode="none")
    left = list(steps)
    if left and (found := _resizing(left[0])):
        first = left.pop(0)
        library = "pillow" if first.get("backend") == "pillow" else "opencv"
        rule = dict(found, interpolation=first.get("interpolation", "bilinear"), library=library)
    if left and type_name(left[0]) == "CenterCrop" and not left[0].get("auto_pad"):
        width, height = _pair(left.pop(0)["crop_size"])
        rule |= dict(crop_width=width, crop_height=height)
    return dict(mode="other", steps=steps) if left else rule


def _resizing(step: Any) -> dict[str, Any] | None:
    if type_name(step) == "ResizeEdge" and step.get("edge", "short") == "short":
        return dict(mode="short_side", short_side=step["scale"])
    if type_name(step) != "Resize" or not step.get("scale"):
        return None
    if step.get("keep_ratio"):
        long_side, short_side = sides_of(step["scale"])
        return dict(mode="fit", long_side=long_side, short_side=short_side)
    width, height = _pair(step["scale"])
    return dict(mode="stretch", width=width, height=height)


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
