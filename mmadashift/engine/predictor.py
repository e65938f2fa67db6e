"""Runs a trained model of any task on single images."""

from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS

from ..checkpoints.loading import load_model
from ..checkpoints.reading import read_checkpoint
from ..datasets.locations import dataset_configs, describe_dataset
from ..errors import InputError

# What the packing steps put into a sample in place of annotations that were not loaded.
_EMPTY_ANNOTATIONS = ("gt_instances", "ignored_instances")


class Predictor:
    """The config's model and test pipeline. The config's scope must be the default scope."""

    def __init__(self, cfg: Config, source: str, device: torch.device) -> None:
        datasets = dataset_configs(cfg, "test")
        if not datasets:
            raise InputError(f"{cfg.filename} has no test_dataloader to take a pipeline from.")
        steps = [s for s in datasets[0].pipeline if not str(s["type"]).endswith("LoadAnnotations")]
        self.pipeline = Compose(steps)

        checkpoint = read_checkpoint(source)
        self.dataset_meta = (
            checkpoint.get("meta", {}).get("dataset_meta") or describe_dataset(datasets[0]).metainfo
        )
        if not self.dataset_meta.get("classes"):
            raise InputError(
                f"Neither {source} nor the config names the classes. "
                "Set test_dataloader.dataset.metainfo.classes."
            )
        # mmpretrain's configs keep the preprocessor outside the model.
        outside = {"data_preprocessor": cfg.data_preprocessor} if "data_preprocessor" in cfg else {}
        model = MODELS.build({**outside, **cfg.model})
        load_model(model, checkpoint["state_dict"], source, trained=True)
        self.model = revert_sync_batchnorm(model).to(device).eval()

    @torch.no_grad()
    def __call__(self, image: Path) -> Any:
        batch = pseudo_collate([self.pipeline(dict(img_path=str(image), img_id=0))])
        (sample,) = self.model.test_step(batch)
        for key in _EMPTY_ANNOTATIONS:
            if key in sample:
                delattr(sample, key)
        return sample
