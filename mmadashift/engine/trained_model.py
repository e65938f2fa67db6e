"""A config's model with a checkpoint's weights, outside any runner."""

import copy
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS

from ..checkpoints.loading import load_model
from ..datasets.locations import dataset_configs, describe_dataset
from .activation_choice import adopt_checkpoint


class TrainedModel(NamedTuple):
    model: Any
    dataset_meta: dict[str, Any]


def build_model(cfg: Config) -> Any:
    """The config's scope must be the default scope."""
    # mmpretrain's configs keep the preprocessor outside the model.
    outside = {"data_preprocessor": cfg.data_preprocessor} if "data_preprocessor" in cfg else {}
    # Models write their defaults into the config that they are given.
    return revert_sync_batchnorm(MODELS.build(copy.deepcopy({**outside, **cfg.model})))


def load_trained(
    cfg: Config, source: str, device: torch.device, *, follow_activation: bool = False
) -> TrainedModel:
    checkpoint = adopt_checkpoint(cfg, source, follow_activation=follow_activation)()
    for note in cfg.pop("notes_for_log", []):
        print_log(note, "current")
    model = build_model(cfg)
    load_model(model, checkpoint["state_dict"], source, trained=True)
    meta = checkpoint["meta"].get("dataset_meta") or {}
    if not meta and (datasets := dataset_configs(cfg, "test")):
        meta = describe_dataset(datasets[0]).metainfo
    model.to(device).eval()
    return TrainedModel(model, meta)


class Normalisation(NamedTuple):
    mean: list[float]
    std: list[float]
    channel_order: str


def input_normalisation(model: Any) -> Normalisation:
    """How the model's preprocessor turns pixels of 0 to 255 into the backbone's input."""
    preprocessor = model.data_preprocessor
    mean, std = (
        getattr(preprocessor, name, torch.tensor(default)).flatten().tolist()
        for name, default in (("mean", 0.0), ("std", 1.0))
    )
    # Each library has its own name for this. Pipelines give BGR.
    swaps = ("to_rgb", "channel_conversion", "_channel_conversion")
    is_rgb = any(getattr(preprocessor, name, False) for name in swaps)
    return Normalisation(mean, std, "RGB" if is_rgb else "BGR")
