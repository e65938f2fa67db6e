"""`mmadashift visualize`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from ..activations.fractional import FractionalActivation
from ..analysis.inspection import activation_layers, choose_layers, observe
from ..analysis.inspection_plots import draw_layer, draw_orders
from ..checkpoints.work_dir import replacing
from ..datasets.image_files import displayed_size
from ..engine.pictures import read_rgb
from ..engine.predictor import Predictor
from ..engine.trained_model import input_normalisation, load_trained
from ..errors import InputError
from .configs import add_config_arguments, load_config
from .devices import add_device_argument, usable_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="a path, a URL or hf://OWNER/NAME")
    parser.add_argument("image", type=Path)
    parser.add_argument(
        "--layers",
        nargs="+",
        metavar="NAME",
        help="such as layer2.0.act3 or 'layer4.*' (default: the first, middle and last)",
    )
    parser.add_argument("--out-dir", type=Path, default="activations", help="default: %(default)s")
    add_device_argument(parser)


def run(args: argparse.Namespace) -> None:
    if not args.image.is_file():
        raise InputError(f"There is no image at {args.image}")
    displayed_size(args.image)
    device, cfg = usable_device(args.device), load_config(args)
    trained = load_trained(cfg, args.checkpoint, device, follow_activation=bool(args.activation))
    model, inputs = trained.model, []
    layers = choose_layers(model, args.layers)
    model.backbone.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    seen = observe(layers, lambda: Predictor(cfg, trained)(args.image, read_rgb(args.image)))

    stem, image = args.out_dir / args.image.stem, _as_picture(inputs[0], model)
    for name, layer in layers.items():
        if name not in seen:
            print(f"{name} does not run in a prediction.")
            continue
        title = f"{name}: {getattr(layer, 'signature', type(layer).__name__)}"
        _save(
            draw_layer(title, seen[name].on_grid_of(*image.shape[:2]), image),
            Path(f"{stem}_{name}.png"),
        )
    every = activation_layers(model).items()
    if fractional := {n: layer for n, layer in every if isinstance(layer, FractionalActivation)}:
        _save(draw_orders(fractional), Path(f"{stem}_orders.png"))


def _as_picture(batch: Tensor, model: Any) -> np.ndarray:
    """The image as the backbone saw it, resized, cropped and padded, so that the maps fit on it."""
    mean, std, channel_order = input_normalisation(model)
    pixels = batch[0].permute(1, 2, 0).cpu().numpy() * std + mean
    return pixels[..., :: 1 if channel_order == "RGB" else -1].round().clip(0, 255).astype(np.uint8)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=100)
    print(f"Wrote {path}")
