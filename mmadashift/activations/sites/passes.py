"""Runs a model to look inside it, and leaves it as it was."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map


@contextmanager
def without_consequences(model: nn.Module) -> Iterator[None]:
    """Record no gradient inside, and put the running statistics and the generators back."""
    saved = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    cards = sorted({p.device.index for p in model.parameters() if p.is_cuda})
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=cards):
            yield
    finally:
        for module, name, buffer, values in saved:
            module._buffers[name] = buffer
            buffer.data.copy_(values)
        # Autocast would reuse the weights that it cast here, which carry no gradient.
        torch.clear_autocast_cache()


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model into evaluation mode for a while."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def draws_apart() -> Iterator[None]:
    """Draw from a generator of its own, so that no other weight depends on the activation."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(torch.randint(2**62, (), device="cpu")))
        yield


def copy_of(inputs: Any) -> Any:
    """Copy a model's arguments, since it may change them in place."""
    return tree_map(
        lambda leaf: leaf.detach().clone() if isinstance(leaf, Tensor) else copy.deepcopy(leaf),
        inputs,
    )
