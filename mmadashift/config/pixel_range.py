"""Fits a config's image loaders to the range of values in 16-bit images."""

from itertools import islice
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

from ..config_parts import (
    SPLITS,
    dataset_configs,
    describe_dataset,
    dicts_in,
    folder_readers,
    type_name,
)
from ..datasets.decoding import PixelRange, has_deep_images, is_usual_loader, range_of
from ..datasets.image_files import IMAGE_SUFFIXES
from ..datasets.layouts.listing import Listing
from .notes import note, remember
from .options import Options
from .start import Start

_FIRST_FILES = 64


def set_pixel_range(cfg: Config, options: Options, start: Start) -> None:
    """A trained model's is that of its run. A new one's comes from its training images."""
    loaders, earlier = _loaders(cfg), cfg.get("chosen", {}).get("pixel_range")
    # A range in a run's saved config is that of its data, and any other is the user's.
    if any(each.get("pixel_range") not in (None, earlier) for each in loaders):
        return
    if start.is_trained:
        found = start.chosen.get("pixel_range")
    elif loaders and "train" in options.purpose.splits:
        if found := _range_of_training(cfg):
            note(cfg, "16-bit values from {:,} to {:,} become black to white.".format(*found))
    else:
        return
    if found or earlier:
        remember(cfg, pixel_range=found)
        for step in loaders:
            step.update(pixel_range=found)
            if is_usual_loader(step):
                step.type = "LoadImageAsViewed"


def _loaders(cfg: Config) -> list[ConfigDict]:
    parts = dicts_in(
        [
            *(cfg.get(f"{s}_dataloader") for s in SPLITS),
            cfg.get("tta_pipeline"),
            cfg.get("custom_hooks"),
        ]
    )
    ours = ("LoadImageAsViewed", "LoadCIFARImage")
    return [part for _, part in parts if is_usual_loader(part) or type_name(part) in ours]


def _range_of_training(cfg: Config) -> PixelRange:
    configs = dataset_configs(cfg, "train")
    if not any(has_deep_images(_some_images(cfg, each)) for each in configs):
        return None
    built = (DATASETS.build({**each, "pipeline": []}) for each in configs)
    items = (dataset.get_data_info(at) for dataset in built for at in range(len(dataset)))
    return range_of([item["img_path"] for item in items if "img_path" in item])


def _some_images(cfg: Config, dataset: Any) -> list[str]:
    """Without building the data set, which may take long."""
    if dataset.get("backend_args"):
        return []
    if dataset in folder_readers(cfg):
        folder = DATASETS.get(dataset.type).read_folder(dataset.data_root)
        step = len(folder.records) // _FIRST_FILES + 1
        return [str(folder.root / record.image) for record in folder.records[::step]]
    prefixes = describe_dataset(dataset).data_prefix
    if not (place := prefixes.get("img_path") or prefixes.get("img")):
        return []
    images = (f for f in Listing(Path(place)).walk("") if f.lower().endswith(IMAGE_SUFFIXES))
    return [str(Path(place, image)) for image in islice(images, _FIRST_FILES)]
