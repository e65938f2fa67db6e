"""Predicts on image files, and writes a picture and a JSON file for each."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..datasets.image_files import IMAGE_SUFFIXES, displayed_size, is_hidden
from ..errors import InputError
from ..files import require_folder, require_replaceable, write_text
from .pictures import DRAWN, OutputNames, Painter, read_rgb, save_picture
from .prediction import Predictor
from .trained_model import TrainedModel


def find_images(paths: Sequence[Path], out_dir: Path) -> list[Path]:
    """The files among `paths` and in its folders, each known to open."""
    require_folder(out_dir)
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
    predictor, stems = Predictor(trained), list(map(OutputNames(out_dir).stem_for, images))
    endings = (".json", DRAWN, *trained.task.further_files)
    require_replaceable(*(Path(f"{stem}{ending}") for stem in stems for ending in endings))
    painter = Painter(trained.task, trained.dataset_meta, score_thr)
    for path, stem in zip(images, stems, strict=True):
        image = read_rgb(path)
        sample = predictor(path, image)
        result = dict(image=str(path), height=image.shape[0], width=image.shape[1])
        result |= trained.task.describe(sample, classes, stem)
        file = Path(f"{stem}.json")
        write_text(file, json.dumps(result, indent=2))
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
