"""What the batched losses share.

A batched loss equals its library's. But it takes a batch as a few padded tensors, reads nothing
from the device, and has no shape that depends on the data, so a CUDA graph can replay it.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ..known_code import inherits

Tensors = Mapping[str, Tensor]


class Stack(NamedTuple):
    """Tensors of one kind, as the rows of one that is padded at the end of each axis."""

    rows: Sequence[Tensor] | Tensor
    row_shape: tuple[int, ...]
    dtype: torch.dtype
    fill: float = 0

    @classmethod
    def of(cls, whole: Tensor) -> "Stack":
        return cls(whole, tuple(whole.shape[1:]), whole.dtype)


class Stacker(Protocol):
    """Runs in a loader's worker. Equal stackers give equal results."""

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Stack] | None:
        """Say how to stack a library's batch. None leaves this batch to the library's loss."""


class NoBatchedLoss(Exception):
    """The message completes the sentence "The library's own loss runs, since ..."."""


class BatchedLoss(ABC):
    stacker: Stacker
    # The modules that the library's loss calls, and this one may not.
    bypassed: Sequence[nn.Module]

    def draw(self, tensors: Tensors) -> None:
        """Write the step's random choices into a batch that is still on the host."""
        return

    @abstractmethod
    def __call__(self, tensors: Tensors) -> dict[str, Tensor]:
        """Run the model, and return the terms that the library's loss has."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NoBatchedLoss(otherwise)


def require_stock(instance: Any, base: type, methods: str, role: str) -> None:
    require(inherits(instance, base, methods), f"the {role} is {type(instance).__name__}")


@dataclass(frozen=True)
class ImageStacker:
    """Pads images to a common size, as the libraries' preprocessors do."""

    divisor: int = 1
    least: tuple[int, ...] = (0, 0)

    def __call__(self, batch: Any) -> dict[str, Stack] | None:
        if not isinstance(batch, dict) or batch.keys() != {"inputs", "data_samples"}:
            return None
        images = batch["inputs"]
        rows = images[:1] if isinstance(images, Tensor) else images
        if not all(isinstance(each, Tensor) and each.ndim == 3 for each in rows):
            return None
        (channels, dtype), *others = {(len(each), each.dtype) for each in rows}
        if others or channels not in (1, 3):
            return None
        sizes = torch.tensor([each.shape[1:] for each in rows]).expand(len(images), 2)
        sides = (max(pair) for pair in zip(sizes.amax(0).tolist(), self.least, strict=True))
        shape = (channels, *(rounded_up(side, self.divisor) for side in sides))
        return dict(images=Stack(images, shape, dtype), sizes=Stack.of(sizes))


def rounded_up(value: Any, multiple: int) -> Any:
    return -(-value // multiple) * multiple


def swaps_channels(preprocessor: nn.Module) -> bool:
    """Whether it turns the pipelines' BGR into RGB. Each library has its own name for that."""
    names = ("to_rgb", "channel_conversion", "_channel_conversion")
    return any(getattr(preprocessor, name, False) for name in names)


def preprocessed(tensors: Tensors, preprocessor: Any, pad_value: float) -> Tensor:
    """The images as the model takes them. The padding gets its value after the normalisation."""
    images = tensors["images"].flip(1) if swaps_channels(preprocessor) else tensors["images"]
    images = images.float()
    if preprocessor._enable_normalize:
        images = (images - preprocessor.mean) / preprocessor.std
    if "sizes" not in tensors:
        return images
    return torch.where(within(tensors["sizes"], images.shape[2:])[:, None], images, pad_value)


def within(sizes: Tensor, grid: Sequence[int], steps: Sequence[int] = (1, 1)) -> Tensor:
    """For each height and width in `sizes`, a map of the grid's points that lie inside it."""
    rows, columns = (
        torch.arange(0, count * step, step, device=sizes.device) < limits[:, None]
        for count, step, limits in zip(grid, steps, sizes.T, strict=True)
    )
    return rows[:, :, None] & columns[:, None]
