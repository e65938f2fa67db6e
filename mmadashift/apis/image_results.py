"""Predicts on image files, and writes a picture and a JSON file for each."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..datasets.image_files import IMAGE_SUFFIXES, displayed_size, is_hidden
from ..errors import InputError
from .pictures import OutputNames, Painter, read_rgb, save_picture
from .prediction import Predictor
from .trained_model import TrainedModel


def find_images(paths: Sequence[Path], out_dir: Path) -> list[Path]:
    """The files among `paths` and in its folders, each known to open."""
    images = [image for path in paths for image in _list_images(path)]
    if any(image.parent.resolve() == out_dir.resolve() for image in images):
        raise InputError(
            f"{out_dir} holds the input images, and results could overwrite files there. "
            "Choose another --out-dir."
        )
    for image in images:
        displayed_size(image)
    return images


def write_image_results(
    trained: TrainedModel, images: Sequence[Path], out_dir: Path, score_thr: float
) -> Iterator[tuple[Path, Path]]:
    """Yields each image with its JSON file, once that is written."""
    if not (classes := trained.dataset_meta.get("classes")):
        raise InputError(
            f"Neither {trained.cfg.load_from} nor the config names the classes. "
            "Set test_dataloader.dataset.metainfo.classes."
        )
    predictor, names = Predictor(trained), OutputNames(out_dir)
    painter = Painter(trained.task, trained.dataset_meta, score_thr)
    for path in images:
        image = read_rgb(path)
        sample, stem = predictor(path, image), names.stem_for(path)
        result = dict(image=str(path), height=image.shape[0], width=image.shape[1])
        result |= trained.task.describe(sample, classes, stem)
        file = Path(f"{stem}.json")
        file.write_text(json.dumps(result, indent=2), encoding="utf-8")
        save_picture(painter.paint(image, sample), stem)
        yield path, file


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
