"""One buffer that every step adds its gradients to, and that the ranks average."""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed

from ...tasks.batched import rounded_up

# So that each gradient begins with a whole vector.
_ALIGNMENT = 64


class Gradients:
    """A graph writes to fixed addresses, so each parameter's `grad` becomes a view of this."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self.parameters = parameters
        sizes = [rounded_up(each.numel(), _ALIGNMENT) for each in parameters]
        self.buffer = parameters[0].new_zeros(sum(sizes))
        self._views = [
            part.as_strided(each.shape, torch.empty_like(each, device="meta").stride())
            for part, each in zip(self.buffer.split(sizes), parameters, strict=True)
        ]

    def fits(self, parameters: Sequence[Tensor]) -> bool:
        now = [(id(each), each.shape) for each in parameters]
        return now == [(id(p), v.shape) for p, v in zip(self.parameters, self._views, strict=True)]

    def take_over(self) -> set[int]:
        """Move in what the parameters have accumulated. Returns the places of those with any."""
        held = {at: each.grad for at, each in enumerate(self.parameters) if each.grad is not None}
        if not held:
            self.buffer.zero_()
            return set()
        for at, (parameter, view) in enumerate(zip(self.parameters, self._views, strict=True)):
            if at not in held:
                view.zero_()
            elif held[at] is not view:
                view.copy_(held[at])
            parameter.grad = None
        return set(held)

    def add_from(self, leaves: Sequence[Tensor]) -> frozenset[int]:
        """Add and clear the gradients of the parameters or their twins. Returns their places."""
        found = {at: each.grad for at, each in enumerate(leaves) if each.grad is not None}
        views, gradients = [], []
        for at, gradient in found.items():
            leaves[at].grad = None
            # One with other strides would cost the whole list its single launch.
            if gradient.is_sparse or gradient.stride() != self._views[at].stride():
                self._views[at].add_(gradient)
            else:
                views.append(self._views[at])
                gradients.append(gradient)
        if views:
            torch._foreach_add_(views, gradients)
        return frozenset(found)

    def hand_out(self, places: set[int] | range) -> None:
        """The others keep None, so that the optimiser leaves them alone."""
        for at in places:
            self.parameters[at].grad = self._views[at]

    def average_over_ranks(self) -> None:
        distributed.all_reduce(self.buffer.div_(distributed.get_world_size()))
