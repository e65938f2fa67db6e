"""A shift module's own autograd graph, inside the site's one function."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..precision import without_autocast


class TokenGraph:
    """What the module saves goes into `saved`, for the site to save as its own.

    So checkpointing and offloading treat it as any other tensor, and it is freed with the rest.
    """

    def __init__(self, module: Callable[..., Tensor], tokens: Sequence[Tensor]) -> None:
        self.tokens = [each.detach().requires_grad_() for each in tokens]
        # The hooks stay in the graph, and a reference to `self` would make a cycle.
        self.saved: list[Tensor] = []
        saved = self.saved

        def pack(tensor: Tensor) -> int:
            saved.append(tensor.detach())
            return len(saved) - 1

        hooks = torch.autograd.graph.saved_tensors_hooks(pack, saved.__getitem__)
        with torch.enable_grad(), hooks:
            self.values = shift_values(module, self.tokens)

    def gradients(
        self, saved: Sequence[Tensor], upstream: Tensor, parameters: Sequence[Tensor]
    ) -> tuple[list[Tensor], Sequence[Any]]:
        """Those of the tokens, and those of the parameters."""
        inputs = [*self.tokens, *parameters]
        found: Sequence[Any] = [None] * len(inputs)
        if self.values.requires_grad:
            self.saved[:] = saved
            found = torch.autograd.grad(
                self.values, inputs, upstream, retain_graph=True, allow_unused=True
            )
            self.saved.clear()
        of_tokens = found[: len(self.tokens)]
        dense = [torch.zeros_like(upstream) if g is None else g.contiguous() for g in of_tokens]
        return dense, found[len(self.tokens) :]


def shift_values(module: Callable[..., Tensor], tokens: Sequence[Tensor]) -> Tensor:
    """As the kernels take them."""
    with without_autocast(tokens[0]):
        return module(*tokens).expand_as(tokens[0]).float().contiguous()
