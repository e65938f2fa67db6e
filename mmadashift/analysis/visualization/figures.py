"""Runs a trained model on an image, and saves a figure for each chosen layer."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from ...activations.fractional import FractionalActivation
from ...apis.prediction import Predictor
from ...apis.trained_model import TrainedModel, input_normalisation
from ...files import writing
from .plots import draw_layer, draw_orders
from .watching import activation_layers, choose_layers, observe


def visualize(
    trained: TrainedModel, path: Path, patterns: Sequence[str] | None, out_dir: Path
) -> Iterator[tuple[str, Path | None]]:
    """Yields each figure's subject with its file; None for a layer that did not run."""
    model, inputs = trained.model, []
    layers = choose_layers(model, patterns)
    model.backbone.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    seen = observe(layers, lambda: list(Predictor(trained).results([path], None, 1)))

    stem, image = out_dir / path.stem, _as_picture(inputs[0], model)
    for name, layer in layers.items():
        if name not in seen:
            yield name, None
            continue
        title = f"{name}: {getattr(layer, 'signature', type(layer).__name__)}"
        figure = draw_layer(title, seen[name].on_grid_of(*image.shape[:2]), image)
        yield name, _save(figure, Path(f"{stem}_{name}.png"))
    every = activation_layers(model).items()
    if fractional := {n: layer for n, layer in every if isinstance(layer, FractionalActivation)}:
        yield "orders", _save(draw_orders(fractional), Path(f"{stem}_orders.png"))


def _as_picture(batch: Tensor, model: Any) -> np.ndarray:
    """The image as the backbone saw it, resized, cropped and padded, so that the maps fit on it."""
    mean, std, channel_order = input_normalisation(model)
    pixels = batch[0].permute(1, 2, 0).cpu().numpy() * std + mean
    return pixels[..., :: 1 if channel_order == "RGB" else -1].round().clip(0, 255).astype(np.uint8)


def _save(figure: Figure, path: Path) -> Path:
    with writing(path) as partial:
        figure.savefig(partial, format="png", dpi=100)
    return path
