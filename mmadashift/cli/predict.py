"""`mmadashift predict`."""

import argparse
import json
from pathlib import Path

from ..datasets.image_files import IMAGE_SUFFIXES, displayed_size, is_hidden
from ..engine.pictures import DEFAULT_SCORE_THR, OutputNames, Painter, read_rgb, save_picture
from ..engine.predictor import Predictor
from ..engine.tasks import task_of
from ..engine.trained_model import load_trained
from ..errors import InputError
from .configs import add_config_arguments, load_config
from .devices import add_device_argument, usable_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="a path, a URL or hf://OWNER/NAME")
    parser.add_argument("images", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument("--out-dir", type=Path, default="predictions", help="default: %(default)s")
    add_device_argument(parser)
    parser.add_argument(
        "--score-thr",
        type=float,
        default=DEFAULT_SCORE_THR,
        help="draw the boxes that score above this (default: %(default)s); the JSON has all",
    )


def run(args: argparse.Namespace) -> None:
    images = [image for path in args.images for image in _list_images(path)]
    if any(image.parent.resolve() == args.out_dir.resolve() for image in images):
        raise InputError(
            f"{args.out_dir} holds the input images, and results could overwrite files there. "
            "Choose another --out-dir."
        )
    device = usable_device(args.device)
    for image_path in images:
        displayed_size(image_path)
    cfg = load_config(args)
    task = task_of(cfg)
    trained = load_trained(cfg, args.checkpoint, device, follow_activation=bool(args.activation))
    if not trained.dataset_meta.get("classes"):
        raise InputError(
            f"Neither {args.checkpoint} nor the config names the classes. "
            "Set test_dataloader.dataset.metainfo.classes."
        )
    predictor = Predictor(cfg, trained)
    painter = Painter(task, trained.dataset_meta, args.score_thr)
    names = OutputNames(args.out_dir)
    for path in images:
        image = read_rgb(path)
        sample = predictor(path, image)
        stem = names.stem_for(path)
        result = dict(image=str(path), height=image.shape[0], width=image.shape[1])
        result |= task.export(sample, trained.dataset_meta["classes"], stem)
        Path(f"{stem}.json").write_text(json.dumps(result, indent=2), encoding="utf-8")
        save_picture(painter.paint(image, sample), stem)
        print(f"{path} -> {stem}.json")


def _list_images(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"There is no image or folder at {path}")
    images = [
        file
        for file in sorted(path.iterdir())
        if file.suffix.lower() in IMAGE_SUFFIXES and not is_hidden(file.name)
    ]
    if not images:
        raise InputError(f"The folder {path} holds no images. Subfolders are not searched.")
    return images
