"""Replays a function of a model as CUDA graphs, one for each key, and checks them."""

import logging
import random
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only

from .card import Card
from .model_state import ModelState

MOST_GRAPHS = 64
# Of the card's memory. An eager call needs as much again beside the graphs' pool.
MEMORY_SHARE = 0.4
# A replay is checked this often, in case something has changed that ModelState cannot see.
CHECK_INTERVAL = 500
_MOST_PATIENCE = 64
# Outside strict mode two eager calls differ too.
_TOLERANCE = 0.05

logger = logging.getLogger("mmadashift")
_everyone: "weakref.WeakSet[Replays]" = weakref.WeakSet()


class _Graph(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Tensor]
    outputs: Any
    # What each layer would have shown to an observer.
    shifts: list[tuple[Any, Tensor]]

    def run(self, inputs: Sequence[Tensor]) -> Any:
        for static, given in zip(self.inputs, inputs, strict=True):
            static.copy_(given, non_blocking=True)
        self.replay()
        # The next replay writes over them.
        return tree_map_only(Tensor, Tensor.clone, self.outputs)


class Replays:
    """Whatever goes wrong with a graph, the call gives its eager result, and graphs are given up.

    Args:
        patience: The calls with a key that run eagerly before one is captured. The first compiles
            the kernels and plans the convolutions.
    """

    def __init__(self, card: Card, subject: str, patience: int) -> None:
        self.card, self.subject, self.patience = card, subject, patience
        self.has_given_up = False
        self.calls = self.replayed = self.captured = 0
        self._graphs: dict[Hashable, _Graph] = {}
        self._seen: Counter[Hashable] = Counter()
        self._bytes = 0
        self._state: ModelState | None = None
        _everyone.add(self)

    def __call__(
        self,
        function: Callable[..., Any],
        key: Hashable,
        inputs: Sequence[Tensor],
        state: ModelState,
        written: Sequence[Tensor] = (),
    ) -> Any:
        """Return `function(*inputs)`, with the inputs on the card.

        `written` has the other tensors that the function may change, and those in `state`.
        """
        if state is not self._state:
            self.release()
            self._state = state
        self.calls += 1
        if key in self._graphs and self.calls % CHECK_INTERVAL:
            self.replayed += 1
            outputs = self._graphs[key].run(inputs)
            for layer, shift in self._graphs[key].shifts:
                if layer.observer:
                    layer.observer(shift.clone())
            return outputs
        inputs = [each.to(self.card.device, non_blocking=True) for each in inputs]
        self._seen[key] += 1
        is_due = key in self._graphs or (self._seen[key] > self.patience and self._has_room())
        if not (is_due or self._graphs):
            return function(*inputs)
        return self._beside_graphs(function, key if is_due else None, inputs, written)

    def release(self) -> None:
        """Drop the graphs, and so their memory."""
        if self._graphs:  # A run in which this keeps happening would spend its time on captures.
            self.patience = min(2 * self.patience, _MOST_PATIENCE)
        self._graphs.clear()
        self._seen.clear()
        self._bytes = 0
        self.card.leave_pool()

    def give_up(self, reason: str) -> None:
        self.release()
        self.has_given_up = True
        logger.warning(f"{self.subject} goes on without CUDA graphs, since {reason}.")

    def say_counts(self) -> None:
        logger.info(
            f"Steps replayed: {self.replayed:,} of {self.calls:,}. "
            f"CUDA graphs captured: {self.captured}."
        )

    def _has_room(self) -> bool:
        is_full = (
            len(self._graphs) >= MOST_GRAPHS or self._bytes >= MEMORY_SHARE * self.card.capacity
        )
        return not (is_full or self.has_given_up)

    def _beside_graphs(
        self, function: Any, key: Hashable | None, inputs: list[Tensor], written: Sequence[Tensor]
    ) -> Any:
        """Call the function eagerly. With a key, its graph first does the same, to be compared."""
        start = None
        try:
            start = _Snapshot(self.card, written)
            trial = None if key is None else self._trial(function, key, inputs, start)
            outputs = function(*inputs)
            if trial is not None and not _agree(trial, (outputs, list(written))):
                self.give_up("a replay differed from an eager call")
            return outputs
        except torch.cuda.OutOfMemoryError:
            trial = outputs = None
        # Out here, since the error holds on to the failed call's tensors.
        if not give_up_for_memory():
            self.give_up("they need more memory than the card has")
        if start:
            start.restore()
        start = None
        return function(*inputs)

    def _trial(self, function: Any, key: Hashable, inputs: list[Tensor], start: "_Snapshot") -> Any:
        """Capture and replay, and then undo it. Returns the results, or None after a failure."""
        try:
            if key not in self._graphs:
                self._graphs[key] = self._capture(function, inputs)
                start.restore()
            results = self._graphs[key].run(inputs), [t.detach().clone() for t in start.tensors]
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:  # A model, torch and the driver each have their own.
            results = None
            self.give_up(
                f"the capture failed ({type(error).__name__}: {error}".splitlines()[0] + ")"
            )
        start.restore()
        return results

    def _capture(self, function: Any, inputs: list[Tensor]) -> _Graph:
        assert self._state is not None
        static, draws = [each.clone() for each in inputs], _host_draws(self.card.device)
        # Autocast may hold casts from outside the graph, or keep those from inside.
        torch.clear_autocast_cache()
        try:
            with _keeping_shifts(self._state) as shifts, _with_new_leaves(self._state):
                replay, outputs, size = self.card.capture(partial(function, *static))
        finally:
            torch.clear_autocast_cache()
        if _host_draws(self.card.device) != draws:
            raise RuntimeError("the model draws random numbers on the host")
        self._bytes += size + sum(each.nbytes for each in static)
        self.captured += 1
        return _Graph(replay, static, outputs, shifts)


def give_up_for_memory() -> bool:
    """Drop every graph of this process, after memory has run out. Returns whether there was one."""
    holders = [each for each in _everyone if each._graphs]
    for each in holders:
        each.give_up("they need more memory than the card has")
    return bool(holders)


class _Snapshot:
    """The values of some tensors, and the state of the generators."""

    def __init__(self, card: Card, tensors: Sequence[Tensor]) -> None:
        self.card, self.tensors = card, tensors
        self._values = [each.detach().clone() for each in tensors]
        self._states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._on_card = card.random_state()

    def restore(self) -> None:
        for tensor, values in zip(self.tensors, self._values, strict=True):
            tensor.detach().copy_(values)
        random.setstate(self._states[0])
        np.random.set_state(self._states[1])
        torch.set_rng_state(self._states[2])
        self.card.set_random_state(self._on_card)


def _host_draws(device: torch.device) -> tuple[Any, ...]:
    _, keys, *place = np.random.get_state()
    of_torch = device.type != "cpu" and torch.get_rng_state().numpy().tobytes()
    return random.getstate(), np.asarray(keys).tobytes(), place, of_torch


@contextmanager
def _keeping_shifts(state: ModelState) -> Iterator[list[tuple[Any, Tensor]]]:
    """Collect each Δ in the place of the observers, which a replay does not call."""
    shifts: list[tuple[Any, Tensor]] = []
    observers = [layer.observer for layer in state.layers]
    for layer in state.layers:
        layer.observer = partial(lambda own, shift: shifts.append((own, shift.detach())), layer)
    try:
        yield shifts
    finally:
        for layer, observer in zip(state.layers, observers, strict=True):
            layer.observer = observer


@contextmanager
def _with_new_leaves(state: ModelState) -> Iterator[None]:
    """Give the model new parameters on the same memory.

    DistributedDataParallel keeps the old ones' autograd nodes, which belong to another stream.
    """
    learning = [p for p in state.parameters if p.requires_grad and torch.is_grad_enabled()]
    leaves = {id(each): nn.Parameter(each.detach()) for each in learning}
    places = [
        (module._parameters, name, each)
        for module in state.modules
        for name, each in module._parameters.items()
        if id(each) in leaves
    ]
    for owner, name, each in places:
        owner[name] = leaves[id(each)]
    try:
        yield
    finally:
        for owner, name, each in places:
            owner[name] = each


def _agree(replayed: Any, eager: Any) -> bool:
    """Bit for bit, unless gradients are computed outside strict mode."""
    is_exact = torch.are_deterministic_algorithms_enabled() or not torch.is_grad_enabled()
    (actual, form), (expected, expected_form) = tree_flatten(replayed), tree_flatten(eager)
    verdicts = []
    for a, b in zip(actual, expected, strict=False):
        if not isinstance(b, Tensor):
            if a != b:
                return False
        elif is_exact or not b.is_floating_point():
            verdicts.append(((a == b) | (a.isnan() & b.isnan())).all())
        else:
            verdicts.append(((a - b).norm() <= _TOLERANCE * b.norm()) | ~b.isfinite().all())
    return form == expected_form and all(map(bool, verdicts))
