"""A config's model with a checkpoint's weights, outside any runner."""

import logging
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.device import get_device

from ..backbones.building import build_model
from ..checkpoints.loading import load_model
from ..config.preparation import Prepared
from ..config_parts import dataset_configs, describe_dataset
from ..errors import InputError
from ..tasks.base import Task
from ..tasks.batched import swaps_channels


class TrainedModel(NamedTuple):
    model: Any
    dataset_meta: dict[str, Any]
    cfg: Config
    task: Task


def usable_device(name: str | torch.device | None) -> torch.device:
    try:
        return torch.zeros(1, device=get_device() if name is None else name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {name}: {str(error).splitlines()[0]}") from error


def load_trained(prepared: Prepared, device: torch.device) -> TrainedModel:
    cfg, task, start = prepared
    for note in cfg.pop("notes_for_log", []):
        logging.getLogger("mmadashift").info(note)
    model = build_model(cfg)
    load_model(model, start.weights, start.source, trained=True)
    meta = start.checkpoint["meta"].get("dataset_meta") or {}
    if not meta and (datasets := dataset_configs(cfg, "test")):
        meta = describe_dataset(datasets[0]).metainfo
    model.to(device).eval()
    return TrainedModel(model, meta, cfg, task)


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
    return Normalisation(mean, std, "RGB" if swaps_channels(preprocessor) else "BGR")
