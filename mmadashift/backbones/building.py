"""Builds a config's whole model, outside any runner."""

import copy
from typing import Any

from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS


def build_model(cfg: Config) -> Any:
    """Build the model, with plain BatchNorm. The config's scope must be the default scope."""
    # mmpretrain's configs keep the preprocessor outside the model.
    outside = {"data_preprocessor": cfg.data_preprocessor} if "data_preprocessor" in cfg else {}
    # Models write their defaults into the config that they are given.
    return revert_sync_batchnorm(MODELS.build(copy.deepcopy({**outside, **cfg.model})))
