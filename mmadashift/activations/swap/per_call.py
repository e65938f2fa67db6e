"""Gives a layer to each call of an activation that its owner calls at several places.

The calls are counted. Gradient checkpointing repeats some of them, in any order, so the count is
set anew by a call's cue: the module with weights that runs last before it.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.fx import Proxy

from ...errors import InputError
from ...ops.torch_private import is_compiling
from ..base import traced_call
from ..sites.site import part_at


class Turn(NamedTuple):
    """One call in a pass through the model."""

    # Its name in the owner: "" for the owner itself, and None if the call follows the last one.
    cue: str | None
    # The number of its layer. None for the stock activation.
    layer: int | None
    channel_axis: int
    channels: int

    def takes(self, shape: Sequence[int]) -> bool:
        return tuple(shape[self.channel_axis :][:1]) == (self.channels,)


class PerCall(nn.Module):
    """Stands in the place of the shared activation.

    Args:
        turns: The calls of one pass, in evaluation (False) and in training (True).
    """

    def __init__(
        self, layers: Sequence[nn.Module], turns: Mapping[bool, Sequence[Turn]], stock: nn.Module
    ) -> None:
        super().__init__()
        self.calls, self.stock = nn.ModuleList(layers), stock
        self._count = _Count({mode: list(each) for mode, each in turns.items()})

    def follow(self, owner: nn.Module) -> None:
        """Begin to listen for the cues."""
        hook = _Cue(self._count, "")
        owner.register_forward_pre_hook(hook)
        hook.attach_others(owner)

    def forward(self, x: Tensor) -> Tensor:
        # A graph is made in one pass, in which the hooks may not run. So counting is enough.
        is_symbolic = isinstance(x, Proxy)
        shape = None if is_symbolic or is_compiling() else x.shape
        index = self._count.next_layer(self.training, shape)
        layer = self.stock if index is None else self.calls[index]
        return traced_call(layer, x) if is_symbolic else layer(x)


class _Count:
    """Knows in each thread which call is next, and which cue has run since the last one."""

    def __init__(self, turns: dict[bool, list[Turn]]) -> None:
        self.turns = turns
        self.cues = list(dict.fromkeys(t.cue for each in turns.values() for t in each if t.cue))
        self.positions: dict[int, int] = {}
        self.heard: dict[int, tuple[str, ...]] = {}

    def hear(self, cue: str) -> None:
        thread = _thread()
        others = tuple(each for each in self.heard.get(thread, ()) if each != cue)
        self.heard[thread] = (cue, *others) if cue else (cue,)

    def next_layer(self, is_training: bool, shape: Sequence[int] | None) -> int | None:
        """Count a call. Given its input's shape, check it against the cues too."""
        thread, turns = _thread(), self.turns[is_training]
        position = self.positions.get(thread, 0) % len(turns)
        if shape is not None:
            order = [*range(position, len(turns)), *range(position)]
            cued = (
                each
                for cue in self.heard.pop(thread, ())
                for each in order
                if turns[each].cue == cue
            )
            candidates = chain(cued, [] if turns[position].cue else [position])
            position = next((each for each in candidates if turns[each].takes(shape)), -1)
            if position < 0:
                raise InputError(
                    "A swapped activation is called at a place or width that the example input did "
                    "not reach. Swap with an example that does, or name the activation in skip."
                )
        self.positions[thread] = (position + 1) % len(turns)
        return turns[position].layer


@dataclass
class _Cue:
    """The hook on one cue."""

    counter: _Count
    name: str

    def __call__(self, module: nn.Module, inputs: Any) -> None:
        if not self.name:
            self.counter.positions[_thread()] = 0
        if not is_compiling():
            self.counter.hear(self.name)
            if not self.name:
                self.attach_others(module)

    def attach_others(self, owner: nn.Module) -> None:
        """Hook each cue that has no hook, since users and converters replace modules."""
        for name in self.counter.cues:
            module, hook = part_at(owner, name), _Cue(self.counter, name)
            if module is not None and hook not in module._forward_pre_hooks.values():
                module.register_forward_pre_hook(hook)


def _thread() -> int:
    """0 for the main thread, and for compiled code, which cannot ask."""
    if is_compiling() or threading.current_thread() is threading.main_thread():
        return 0
    return threading.get_ident()
