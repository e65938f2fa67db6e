"""Quicker forms of the slowest transforms in the shipped pipelines.

Each takes the stock transform's random draws. The blur and the resized crop differ from it by
rounding, and the others not at all.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

import cv2
import mmcv
import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torch.nn import functional

from ..known_code import package_of

Results = dict[str, Any]
# Below this many values, the cost of a call outweighs that of the pixels.
_SMALL_IMAGE = 2**13


def speed_up(part: Any) -> None:
    """Change the libraries' transforms in a built data set, and in those that it wraps."""
    quick = _QUICK.get(f"{package_of(type(part))}.{type(part).__name__}")
    if quick and "transform" not in vars(part):
        vars(part)["transform"] = partial(_transform, quick, part)
    if isinstance(part, list | tuple):
        inner: Iterable[Any] = part
    else:
        names = ("dataset", "datasets", "pipeline", "transforms")
        inner = [vars(part)[name] for name in names if name in getattr(part, "__dict__", ())]
    for each in inner:
        speed_up(each)


def _transform(quick: Callable[..., Any], step: Any, results: Results) -> Any:
    image = results.get("img")
    is_usual = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,)
    return quick(step, results) if is_usual else _stock(step, results)


def _stock(step: Any, results: Results) -> Any:
    return type(step).transform(step, results)


def _pack(step: Any, results: Results) -> Any:
    """The stock step finds the planes apart already, and copies nothing."""
    if (image := results["img"]).size < _SMALL_IMAGE:
        planes = image.transpose(2, 0, 1).copy()
    else:
        planes = np.stack(cv2.split(image))
    return _stock(step, results | dict(img=planes.transpose(1, 2, 0)))


def _flip(step: Any, results: Results) -> Any:
    """The stock step gives a reversed view, which the next one would copy byte by byte."""
    is_simple = isinstance(step.prob, float) and isinstance(step.direction, str)
    if is_simple and package_of(type(step)) == "mmcv" and not hasattr(step, "_cache_enabled"):
        # The number that the stock step's slow `np.random.choice` draws.
        is_flipped = np.random.random_sample() < step.prob
        results.update(flip=is_flipped, flip_direction=step.direction if is_flipped else None)
        if is_flipped:
            step._flip(results)
    else:
        results = _stock(step, results)
    if results["img"].strides[1] < 0:
        results["img"] = cv2.flip(results["img"][:, ::-1], 1)
    return results


def _crop(step: Any, results: Results) -> Any:
    """The stock step cuts its one box with the code for many."""
    if step.pad_if_needed:
        return _stock(step, results)
    image = results["img"]
    if step.padding is not None:
        image = mmcv.impad(image, padding=step.padding, pad_val=step.pad_val)
    top, left, height, width = step.rand_crop_params(image)
    results.update(img=image[top : top + height, left : left + width], img_shape=(height, width, 3))
    return results


def _resized_crop(step: Any, results: Results) -> Any:
    """Torch has Pillow's filters, in vector instructions."""
    if step.backend != "pillow" or step.interpolation not in ("bilinear", "bicubic"):
        return _stock(step, results)
    top, left, height, width = step.rand_crop_params(results["img"])
    crop = torch.from_numpy(results["img"][top : top + height, left : left + width].copy())
    resized = functional.interpolate(
        crop[None].permute(0, 3, 1, 2), tuple(step.scale), mode=step.interpolation, antialias=True
    )
    image = resized[0].permute(1, 2, 0).contiguous().numpy()
    results.update(img=image, img_shape=image.shape)
    return results


def _blur(step: Any, results: Results) -> Any:
    """Pillow's blur is three box filters along each axis, each with a third of the variance."""
    if step.random_disable():
        return results
    radius = step.random_magnitude() if step.radius is None else step.radius
    if (variance := radius**2 / 3) >= 2 / 3:  # Wider boxes would differ at the image's edge.
        blurred = Image.fromarray(results["img"]).filter(ImageFilter.GaussianBlur(radius))
        return results | dict(img=np.array(blurred))
    box = np.array([variance / 2, 1 - variance, variance / 2])
    kernel = np.convolve(np.convolve(box, box), box)
    results["img"] = cv2.sepFilter2D(
        results["img"], -1, kernel, kernel, borderType=cv2.BORDER_REFLECT
    )
    return results


def _by_histogram(change: Callable[[Image.Image], Image.Image], step: Any, results: Results) -> Any:
    if not step.random_disable():
        results["img"] = np.array(change(Image.fromarray(results["img"])))
    return results


def _stretch(image: Image.Image) -> Image.Image:
    """Spread each channel over all values. Pillow's own rounds differently from release 13 on."""
    table = []
    for low, high in cast(Any, image.getextrema()):
        scale, low = (255 / (high - low), low) if low < high else (1, 0)
        table += np.clip(np.arange(256) * scale - low * scale, 0, 255).astype(int).tolist()
    return image.point(table)


def _jitter(step: Any, results: Results) -> Any:
    """The stock step converts to Pillow's form and back for each change."""
    if step.backend != "pillow" or step.hue is not None:
        return _stock(step, results)
    order, *factors = step._rand_params()
    kinds = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
    image = Image.fromarray(cv2.cvtColor(results["img"], cv2.COLOR_BGR2RGB))
    for index in (each for each in order if factors[each] is not None):
        image = kinds[index](image).enhance(factors[index])
    results["img"] = cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)
    return results


_QUICK: dict[str, Callable[..., Any]] = {
    "mmcv.RandomFlip": _flip,
    "mmdet.PackDetInputs": _pack,
    "mmdet.RandomFlip": _flip,
    "mmpretrain.AutoContrast": partial(_by_histogram, _stretch),
    "mmpretrain.ColorJitter": _jitter,
    "mmpretrain.Equalize": partial(_by_histogram, ImageOps.equalize),
    "mmpretrain.GaussianBlur": _blur,
    "mmpretrain.PackInputs": _pack,
    "mmpretrain.RandomCrop": _crop,
    "mmpretrain.RandomResizedCrop": _resized_crop,
    "mmseg.PackSegInputs": _pack,
    "mmseg.RandomFlip": _flip,
}
