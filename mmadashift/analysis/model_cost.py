"""A model's trainable parameters and multiply-adds."""

from typing import NamedTuple

import torch
from mmengine.analysis import FlopAnalyzer

from ..backbones.building import build_model
from ..config.preparation import Prepared


class Cost(NamedTuple):
    parameters: int
    # None for a model that cannot run on an image alone.
    flops: int | None


def count_cost(prepared: Prepared, shape: tuple[int, ...]) -> Cost:
    """`shape` is one image's (C, H, W)."""
    model = build_model(prepared.cfg)
    # Some backbones freeze their stages only here.
    model.train()
    parameters = sum(p.numel() for p in model.parameters() if p.requires_grad)
    model.forward = prepared.task.counted_forward(model)
    model.eval().requires_grad_(False)
    analyzer = FlopAnalyzer(model, torch.zeros(1, *shape))
    try:
        flops = analyzer.unsupported_ops_warnings(False).uncalled_modules_warnings(False).total()
    except (AttributeError, TypeError):
        return Cost(parameters, None)
    return Cost(parameters, int(flops))
