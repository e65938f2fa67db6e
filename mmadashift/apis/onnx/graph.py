"""The module that is traced: from normalised images to a file's outputs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...errors import InputError
from ..trained_model import TrainedModel
from .preprocessing import Padding, padding_of

_MULTIPLES = (1, 8, 16, 32, 64, 128)


class Graph(nn.Module):
    """It gives the raw outputs too, so that the network and the decoder can be checked apart."""

    def __init__(self, trained: TrainedModel, size: tuple[int, int], *, raw: bool) -> None:
        super().__init__()
        self.model, self.task = trained.model, trained.task
        self.task.require_exportable(self.model)
        self.channels = trained.cfg.model.get("backbone", {}).get("in_channels", 3)
        self.decoder = None if raw else self.task.decoder(self.model)
        self.padding = padding_of(trained) if self.decoder else Padding()
        # What the sides of the network's input must be a multiple of.
        self.multiple = self._find_multiple(size)

    def _find_multiple(self, size: tuple[int, int]) -> int:
        """Some necks join maps that differ in size unless each halving was exact."""
        for multiple in _MULTIPLES:
            sides = (multiple * (side // multiple | 1) for side in size)
            try:
                self.task.raw_outputs(self.model, torch.zeros(1, self.channels, *sides))
            except (AssertionError, RuntimeError) as error:
                cause = str(error).partition("\n")[0]
            else:
                return multiple
        raise InputError(f"The model does not run at sizes near --size ({cause}).")

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        raw = list(self.raw_outputs(images).values())
        return (*(self.decoder(raw, self.box_limits(images)) if self.decoder else ()), *raw)

    def raw_outputs(self, images: Tensor) -> dict[str, Tensor]:
        if self.decoder:
            size, padding = self.box_limits(images), self.padding
            if any(padding.value):
                value = images.new_tensor(padding.value)[:, None, None]
                images = _padded(images - value, size, 0) + value
            else:
                images = _padded(images, size, 0)
            size = _rounded_up(_rounded_up(size, padding.batch_multiple), self.multiple)
            images = _padded(images, size, padding.batch_value)
        return self.task.raw_outputs(self.model, images)

    def box_limits(self, images: Tensor) -> Tensor:
        """The height and width after the pipeline's own padding."""
        size = torch.maximum(torch._shape_as_tensor(images)[2:], torch.tensor(self.padding.size))
        size = size.max().expand(2) if self.padding.to_square else size
        return _rounded_up(size, self.padding.multiple)


def _rounded_up(size: Tensor, multiple: int) -> Tensor:
    return torch.div(size + (multiple - 1), multiple, rounding_mode="trunc") * multiple


def _padded(images: Tensor, size: Tensor, value: float) -> Tensor:
    missing: Any = size - torch._shape_as_tensor(images)[2:]
    return functional.pad(images, (0, missing[1], 0, missing[0]), value=value)
