"""A model's trainable parameters and multiply-adds."""

from typing import NamedTuple

import torch
from mmengine.analysis import FlopAnalyzer
from mmengine.config import Config

from ..engine.trained_model import build_model


class Cost(NamedTuple):
    parameters: int
    # None for a model that cannot run on an image alone.
    flops: int | None


def count_cost(cfg: Config, shape: tuple[int, ...]) -> Cost:
    """`shape` is one image's (C, H, W). A two-stage detector is counted up to its neck."""
    model = build_model(cfg)
    # Some backbones freeze their stages only here.
    model.train()
    parameters = sum(p.numel() for p in model.parameters() if p.requires_grad)
    if hasattr(model, "roi_head"):
        model.forward = model.extract_feat
    model.eval().requires_grad_(False)
    analyzer = FlopAnalyzer(model, torch.zeros(1, *shape))
    try:
        flops = analyzer.unsupported_ops_warnings(False).uncalled_modules_warnings(False).total()
    except (AttributeError, TypeError):
        return Cost(parameters, None)
    return Cost(parameters, int(flops))
