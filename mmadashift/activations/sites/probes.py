"""Inputs that stand in for images, so that a model can be run without any."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .passes import copy_of

ATTRIBUTE = "activation_probe"
# For a model that names no size of its own. Most take the first.
_SIDES = (224, 256, 384, 512)


@dataclass(frozen=True)
class Noise:
    """Stands for a tensor of images or features."""

    shape: tuple[int, ...]
    scale: float = 1


@dataclass
class Probe:
    """The arguments of one call of a model, with `Noise` in the place of its images."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @classmethod
    def like(cls, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Probe":
        is_alone = [type(each) for each in (*args, *kwargs.values())] == [Tensor]

        def blur(x: Tensor) -> Any:
            if not (x.is_floating_point() and (is_alone or x.ndim > 2)):
                return x.detach().cpu().clone()
            # Images that are too faint make a gate sharper, which is safe. Too bright is not.
            scale = min(x.float().std(correction=0).item(), 1) or 1
            return Noise((2, *x.shape[1:]) if is_alone and x.ndim > 3 else tuple(x.shape), scale)

        return cls(*tree_map_only(Tensor, blur, (tuple(args), dict(kwargs))))

    @property
    def batch_size(self) -> int:
        return next((x.shape[0] for x in self.args if isinstance(x, Noise | Tensor)), 2)

    def run(self, model: nn.Module) -> Any:
        """Call the model's `forward`. Every run has the same values, and draws no others."""
        weight = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
        draws = torch.Generator().manual_seed(0)

        def draw(noise: Noise) -> Tensor:
            return noise.scale * torch.randn(noise.shape, generator=draws, device="cpu").to(weight)

        given = tree_map_only(Tensor, lambda x: x.to(weight.device), (self.args, self.kwargs))
        args, kwargs = tree_map_only(Noise, draw, copy_of(given))
        return model.forward(*args, **kwargs)

    def describe(self) -> Any:
        """The shapes and plain values of the arguments for JSON, or None if they have others."""
        with suppress(TypeError):
            return _described([self.args, self.kwargs])
        return None

    @classmethod
    def from_description(cls, description: Any) -> "Probe":
        return cls(*_rebuilt(description))


def image_probes(model: nn.Module, channels: Any = None, size: Any = None) -> Iterator[Probe]:
    """One image of each shape that the model may take, the likeliest first."""
    counts = [m.in_channels for m in model.modules() if isinstance(m, nn.Conv2d)]
    size = size or getattr(model, "img_size", None)
    for count in list(dict.fromkeys([channels if isinstance(channels, int) else 3, *counts]))[:2]:
        for side in filter(None, (size, *_SIDES)):
            yield Probe([Noise((1, count, *((side, side) if isinstance(side, int) else side)))], {})


def _described(value: Any) -> Any:
    if isinstance(value, Noise):
        return dict(noise=list(value.shape))
    if isinstance(value, Tensor):
        return dict(ones=list(value.shape), dtype=str(value.dtype).removeprefix("torch."))
    if isinstance(value, Mapping):
        return dict(named={name: _described(each) for name, each in value.items()})
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError(type(value))


def _rebuilt(value: Any) -> Any:
    match value:
        case {"noise": shape}:
            return Noise(tuple(shape))
        case {"ones": shape, "dtype": dtype}:
            return torch.ones(shape, dtype=getattr(torch, dtype))
        case {"named": named}:
            return {name: _rebuilt(each) for name, each in named.items()}
        case list():
            return list(map(_rebuilt, value))
    return value
