"""Watches what chosen activations do to one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from torch import Tensor, nn

from ...activations.adashift import AdaShift
from ...activations.base import Activation
from ...activations.sites.site import sites_in
from ...errors import InputError, abridge, suggest
from ...ops.branches import Branch


@dataclass
class Observation:
    """Maps of shape (C, H, W). Only AdaShift has a gate, and a shift."""

    layer: nn.Module
    x: Tensor
    y: Tensor | None = None
    shift: Tensor | None = None
    gate: Tensor | None = None

    def on_grid_of(self, height: int, width: int) -> "Observation":
        """Lay a column of tokens out over an image of this size, where they fit a grid on it."""
        _, count, columns = self.x.shape
        grids = ((-(-height // step), -(-width // step)) for step in range(1, min(height, width)))
        # A class token and a distillation token come first.
        grid = next((each for each in grids if 0 <= count - each[0] * each[1] <= 2), None)
        if columns > 1 or grid is None:
            return self
        maps = {name: m for name, m in vars(self).items() if isinstance(m, Tensor)}
        laid: dict[str, Any] = {
            name: m[:, -grid[0] * grid[1] :, 0].unflatten(1, grid) for name, m in maps.items()
        }
        return replace(self, **laid)


def activation_layers(model: Any) -> dict[str, nn.Module]:
    """Every site of the model, and every other layer of ours, by name."""
    layers = {each.name: each.layer for each in sites_in(model)}
    layers |= {name: m for name, m in model.named_modules() if isinstance(m, Activation)}
    if not layers:
        raise InputError("This model has neither a backbone nor an activation of mmadashift.")
    return layers


def choose_layers(model: Any, patterns: Sequence[str] | None) -> dict[str, nn.Module]:
    """The layers that fit the patterns, or else the first, middle and last of ours."""
    layers = activation_layers(model)
    if not patterns:
        names = [name for name in layers if isinstance(layers[name], Activation)] or list(layers)
        return {name: layers[name] for name in (names[0], names[len(names) // 2], names[-1])}
    chosen: dict[str, nn.Module] = {}
    for pattern in patterns:
        names = [
            n for n in layers if fnmatchcase(n, pattern) or fnmatchcase(n, f"backbone.{pattern}")
        ]
        if not names:
            raise InputError(
                f"No activation is named {pattern!r}.{suggest(f'backbone.{pattern}', layers)} "
                f"They are {abridge(list(layers), 100)}."
            )
        chosen |= {name: layers[name] for name in names}
    return chosen


def observe(layers: dict[str, nn.Module], run: Callable[[], Any]) -> dict[str, Observation]:
    """Watch the layers during `run`. One that runs several times is seen at its first call."""
    seen: dict[str, Observation] = {}

    def before(name: str, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if name not in seen:
            seen[name] = _inputs_of(layer, inputs)

    def after(name: str, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        if seen[name].y is None:
            seen[name].y = _first_image(output)

    hooks = [layer.register_forward_pre_hook(partial(before, n)) for n, layer in layers.items()]
    hooks += [layer.register_forward_hook(partial(after, n)) for n, layer in layers.items()]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()
    return seen


def _inputs_of(layer: nn.Module, inputs: tuple[Any, ...]) -> Observation:
    given = [each for each in inputs if each is not None]
    branches = [each if isinstance(each, Branch) else Branch(each) for each in given]
    maps = [branch.evaluate() for branch in branches]
    x = sum(maps[1:], maps[0])
    observation = Observation(layer, _first_image(x))
    if isinstance(layer, AdaShift):
        shifts = layer.shifts_of(x, maps, branches)
        observation.gate = _first_image(layer.opening(layer.terms(x, shifts)[0]))
        observation.shift = _first_image(shifts[0].expand_as(x)) if shifts else None
    return observation


def _first_image(batch: Tensor) -> Tensor:
    # A copy, since later layers may work in place.
    return batch[0].detach().float().cpu().clone()
