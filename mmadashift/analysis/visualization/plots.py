"""Pictures of what an activation does: its channels, shift, gate, response and orders."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from ...activations.fractional import FractionalActivation
from .watching import Observation

_GRID_COLUMNS, _GRID_CHANNELS = 8, 32
_DETAILED_CHANNELS = 4
_POINTS_PER_CURVE = 2000
# The same in every picture, so that a small shift looks small. It opens the gate at 0 to 73%.
SHIFT_LIMIT = 1.0
_LOWER, _HIGHER = "#0072b2", "#d55e00"


def draw_layer(title: str, seen: Observation, image: np.ndarray) -> Figure:
    """`image` is the network's input, as RGB."""
    assert seen.y is not None
    # The channels that vary most over the image.
    ranked = (
        seen.y.flatten(1).var(dim=1, correction=0).argsort(descending=True, stable=True).tolist()
    )
    detailed, in_grid = ranked[:_DETAILED_CHANNELS], sorted(ranked[:_GRID_CHANNELS])
    aspect = float(np.clip(image.shape[0] / image.shape[1], 0.25, 1.5))
    overlays = {"gate": seen.gate} if seen.gate is not None else {}
    if seen.shift is not None and not (seen.shift == seen.shift[:, :1, :1]).all():
        overlays = {"shift": seen.shift, **overlays}
    grid_rows = -(-len(in_grid) // _GRID_COLUMNS)
    heights = [0.4 + grid_rows * (1.45 * aspect + 0.2), *[3.2] * (seen.shift is not None)]
    heights += [*[0.7 + 2.1 * aspect] * len(overlays), 3]

    figure = Figure(figsize=(12, sum(heights) + 0.4), layout="constrained")
    figure.suptitle(title, fontweight="bold", parse_math=False)
    grid, *strips, response = figure.subfigures(len(heights), height_ratios=heights)  # type: ignore[misc]
    grid.suptitle(f"Output of {len(in_grid)} of {len(ranked)} channels, each on its own scale")
    for index, channel in enumerate(in_grid, start=1):
        axes = _bare(grid.add_subplot(grid_rows, _GRID_COLUMNS, index), str(channel))
        axes.imshow(seen.y[channel], cmap="viridis", interpolation="nearest")
    if seen.shift is not None:
        _draw_shifts(strips.pop(0), seen)
    for strip, (name, maps) in zip(strips, overlays.items(), strict=True):
        _draw_overlays(strip, name, maps, detailed, image)
    response.suptitle("Response on this image: y against x, with ReLU dotted")
    for index, channel in enumerate(detailed, start=1):
        _draw_response(response.add_subplot(1, len(detailed), index), seen, channel)
    return figure


def draw_orders(layers: Mapping[str, FractionalActivation]) -> Figure:
    orders = [layer.order.detach().cpu().numpy() for layer in layers.values()]
    figure = Figure(figsize=(max(7, 0.24 * len(orders)), 4.8), layout="constrained")
    axes = figure.subplots()
    axes.boxplot(orders, whis=(0, 100), medianprops=dict(color="#0072b2"))
    places = range(1, len(orders) + 1)
    axes.plot(places, [each.mean() for each in orders], "o-", color="#d55e00", label="Mean")
    names = [name.removeprefix("backbone.") for name in layers]
    axes.set_xticks(places, names, rotation=90, fontsize=8, parse_math=False)
    axes.set(ylabel="Order", title="Learned orders by depth: quartiles and range over the channels")
    axes.legend(frameon=False)
    return figure


@torch.no_grad()
def _draw_shifts(strip: Any, seen: Observation) -> None:
    """Each channel's Δ, and beside it what the extremes do to the curve."""
    assert seen.shift is not None
    low, high = seen.shift.flatten(1).aminmax(dim=1)
    bars, curves = strip.subplots(1, 2, width_ratios=[2.2, 1])
    strip.suptitle(f"Shift Δ on this image: from {low.min():+.3f} to {high.max():+.3f}")
    channels = np.arange(len(low))
    edges = np.arange(len(low) + 1) - 0.5
    bars.stairs(high.clamp(min=0), edges, fill=True, color=_HIGHER)
    bars.stairs(low.clamp(max=0), edges, fill=True, color=_LOWER)
    for beyond, sign, marker in ((high > SHIFT_LIMIT, 1, "k^"), (low < -SHIFT_LIMIT, -1, "kv")):
        places = channels[beyond.numpy()]
        bars.plot(places, [0.97 * sign * SHIFT_LIMIT] * len(places), marker, markersize=4)
    bars.axhline(0, color="#666666", linewidth=0.5)
    bars.set(xlim=edges[[0, -1]], ylim=(-SHIFT_LIMIT, SHIFT_LIMIT), xlabel="Channel", ylabel="Δ")
    bars.xaxis.set_major_locator(MaxNLocator(integer=True))
    bars.set_title("Each channel, on the same scale in every picture", fontsize=9)
    layer: Any = seen.layer
    if layer.prototype is not None:
        curves.set_axis_off()
        return
    # Where the gate goes from shut to open.
    x = torch.linspace(-5, 3, 200) / float(layer.sharpness)
    for shift, colour in ((float(high.max()), _HIGHER), (float(low.min()), _LOWER)):
        curves.plot(x, _response(layer, x, shift), color=colour, label=f"Δ = {shift:+.3f}")
    curves.plot(x, _response(layer, x, 0), "k--", linewidth=1, label="No shift")
    curves.set(xlabel="x", ylabel="y")
    curves.set_title("The curve at the largest and the smallest shift", fontsize=9)
    curves.legend(frameon=False, fontsize=8)


def _response(layer: Any, x: Tensor, shift: float) -> Tensor:
    return layer.response(x.to(layer.sharpness.device), layer.sharpness, shift).cpu()


def _draw_overlays(
    strip: Any, name: str, maps: Tensor, channels: list[int], image: np.ndarray
) -> None:
    shown = {f"Channel {channel}": maps[channel] for channel in channels}
    if name == "shift":
        scale = dict(cmap="coolwarm", vmin=-SHIFT_LIMIT, vmax=SHIFT_LIMIT)
        strip.suptitle("Shift Δ over the image")
    else:
        scale = dict(cmap="magma", vmin=0, vmax=1)
        strip.suptitle("Gate")
    first, *panels = strip.subplots(1, 1 + len(shown))
    if name == "shift":
        _bare(first, "Input").imshow(image)
    else:
        panels, shown = [first, *panels], {"Mean of all channels": maps.mean(dim=0), **shown}
    for axes, (label, values) in zip(panels, shown.items(), strict=True):
        behind = _bare(axes, label).imshow(image.mean(axis=2), cmap="gray")
        drawn = axes.imshow(values, extent=behind.get_extent(), alpha=0.75, **scale)
    strip.colorbar(drawn, ax=panels, shrink=0.8)


def _draw_response(axes: Axes, seen: Observation, channel: int) -> None:
    assert seen.y is not None
    x, order = seen.x[channel].flatten().sort()
    kept = slice(None, None, -(-len(x) // _POINTS_PER_CURVE))
    ends = torch.tensor([min(float(x[0]), -3), 0, max(float(x[-1]), 3)])
    axes.plot(ends, ends.relu(), ":", color="#666666")
    for curve_x, curve_y, label in _curves(seen, channel, ends):
        axes.plot(curve_x, curve_y, linewidth=1, label=label)
    axes.plot(x[kept], seen.y[channel].flatten()[order][kept], "k.", markersize=3, label="Pixels")
    axes.set_title(f"Channel {channel}", fontsize=9)
    axes.legend(frameon=False, fontsize=8)


@torch.no_grad()
def _curves(seen: Observation, channel: int, ends: Tensor) -> list[tuple[Tensor, Tensor, str]]:
    """The whole curve, where it is known: at the extreme shifts, or at the channel's order."""
    x, layer = torch.linspace(float(ends[0]), float(ends[-1]), 200), seen.layer
    if isinstance(layer, FractionalActivation):
        y = layer.formula(x.to(layer.order.device).expand(1, layer.channels, 1, -1))
        return [(x, y[0, channel, 0].cpu(), f"Order {layer.order[channel]:.2f}")]
    if seen.shift is None or layer.prototype is not None:
        return []
    shifts = sorted({float(seen.shift[channel].min()), float(seen.shift[channel].max())})
    return [(x, _response(layer, x, shift), f"Δ = {shift:+.3f}") for shift in shifts]


def _bare(axes: Axes, title: str) -> Axes:
    axes.set_axis_off()
    axes.set_title(title, fontsize=9, pad=2)
    return axes
