"""Scales the sizes in a pipeline's steps."""

from collections.abc import Iterable
from typing import Any

from mmengine.config import Config, ConfigDict

from ..config_parts import pipeline_steps, type_name
from ..errors import InputError

_SIZE_OPTIONS = ("scale", "scales", "img_scale", "crop_size", "size", "border")
_NO_SIZES = ("Albu", "PhotoMetricDistortion", "RandomErasing")


def sized_steps(cfg: Config, split: str) -> list[ConfigDict]:
    steps = (step for step in pipeline_steps(cfg, split) if type_name(step) not in _NO_SIZES)
    return [step for step in steps if any(step.get(option) for option in _SIZE_OPTIONS)]


def scale_steps(steps: Iterable[ConfigDict], long: float, short: float) -> None:
    """Multiply each size: the longer of two sides by `long`, and any other by `short`."""
    for step in steps:
        # Such a pair is the least and the most of both sides.
        factors = (short, short) if step.get("crop_type") == "absolute_range" else (long, short)
        for option in _SIZE_OPTIONS:
            if step.get(option):
                step[option] = scaled(step[option], *factors)


def scaled(size: Any, long: float, short: float) -> Any:
    if isinstance(size, int):
        return round(size * short)
    if isinstance(size, float):  # A share of the image.
        return size
    if len(size) == 2 and all(isinstance(side, int) for side in size):
        factors = (long, short) if size[0] >= size[1] else (short, long)
        return tuple(round(side * factor) for side, factor in zip(size, factors, strict=True))
    return [scaled(each, long, short) for each in size]


def sides_of(size: Any) -> tuple[int, int]:
    """The longer and the shorter."""
    return (size, size) if isinstance(size, int) else (max(size), min(size))


def size_option(steps: Iterable[ConfigDict], option: str) -> Any:
    """The last step's that has it."""
    return next((step[option] for step in reversed(list(steps)) if step.get(option)), None)


def no_size_to_change(cfg: Config) -> InputError:
    return InputError(f"--image-size finds no size to change in the pipelines of {cfg.filename}.")
