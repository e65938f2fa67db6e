"""Keeps a model in the channels-last layout where that is safe."""

import logging

import torch
from torch import nn

# The floats in the widest vector of a CPU.
_FEWEST_CHANNELS = 16


def suits_channels_last(model: nn.Module, device: str) -> bool:
    """On a CPU, torch's backward pass of a narrow, strided 1×1 convolution corrupts memory."""
    return device != "cpu" or not any(
        conv.kernel_size == (1, 1)
        and conv.stride != (1, 1)
        and conv.in_channels // conv.groups < _FEWEST_CHANNELS
        for conv in model.modules()
        if isinstance(conv, nn.Conv2d)
    )


def make_channels_last(model: nn.Module, device: str) -> None:
    if suits_channels_last(model, device):
        # Module.to would refuse a model that also has weights of five dimensions.
        for conv in (each for each in model.modules() if isinstance(each, nn.Conv2d)):
            conv.to(memory_format=torch.channels_last)
    else:
        logging.getLogger("mmadashift").info(
            "The model stays NCHW: on a CPU, torch fails on so narrow a one in channels-last."
        )
