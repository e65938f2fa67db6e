"""Runs a model once, to learn where its activations are and what each is given."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten
from torch.utils.weak import WeakIdKeyDictionary

from ..base import Activation
from .curves import Curve, curve_of
from .holders import CallSite, PerCall, calling_line
from .passes import evaluating, without_consequences

_RECTIFIERS = ("relu", "relu6", "leaky_relu", "gelu", "silu", "mish", "hardswish", "elu")
_FIRST_AXIS_NORMS = ("batch_norm", "group_norm", "instance_norm")
_GLOBAL_POOLS = ("adaptive_avg_pool", "adaptive_max_pool", "mean", "amax")
# These count only where they shrink a map to one pixel.
_OTHER_POOLS = ("avg_pool", "sum")


class Facts(NamedTuple):
    """What follows a tensor through the model."""

    channel_axis: int | None = None
    # The name of the last weight that it passed.
    source: str | None = None
    # Whether that weight, or one since, learns. None before the first.
    learns: bool | None = None
    # It comes from global pooling alone.
    is_pooled: bool = False
    is_weight: bool = False


class Use(NamedTuple):
    """One place where an activation is called."""

    facts: Facts
    ndim: int
    batch_axis: int
    channel_axis: int
    channels: int


@dataclass
class Slot:
    """An activation module under one name. The same instance may have several."""

    path: str
    owner: nn.Module
    module: nn.Module
    curve: Curve
    uses: dict[CallSite, Use] = field(default_factory=dict)
    calls: list[CallSite] = field(default_factory=list)
    # The model goes on with the tensor that the module changed in place.
    is_used_in_place: bool = False
    # The model changes the module's input afterwards, which ReLU's backward pass does not need.
    loses_its_input: bool = False

    def put(self, module: nn.Module) -> None:
        self.owner.add_module(self.path.rpartition(".")[2], module)


class Trace(NamedTuple):
    slots: list[Slot]
    # The modules that call an activation as a function.
    functional: list[str]


def trace(model: nn.Module, run: Callable[[], Any], batch_size: int) -> Trace:
    """`run` calls the model on `batch_size` samples."""
    slots = list(_find_slots(model, "", set()))
    follower = _Follower(model, batch_size)
    with evaluating(model), without_consequences(model):
        try:
            for slot in slots:
                slot.put(_Spy(slot, follower))
            with follower:
                run()
        finally:
            for slot in slots:
                slot.put(slot.module)
    for slot, x, version in follower.inputs:
        slot.loses_its_input |= x._version != version
    return Trace(slots, follower.functional)


def _find_slots(owner: nn.Module, prefix: str, seen: set[nn.Module]) -> Iterator[Slot]:
    seen.add(owner)
    # Not named_children, which lists a shared module once.
    for name, child in owner._modules.items():
        if child is None or child in seen or isinstance(child, Activation | PerCall):
            continue
        # mmcv's Hardswish has a ReLU6 inside, which is no site. A Sequential only holds one.
        is_candidate = next(child.parameters(), None) is None and type(child) is not nn.Sequential
        if curve := is_candidate and curve_of(child):
            yield Slot(prefix + name, owner, child, curve)
        else:
            yield from _find_slots(child, f"{prefix}{name}.", seen)


class _Spy(nn.Module):
    def __init__(self, slot: Slot, follower: "_Follower") -> None:
        super().__init__()
        self.slot, self.follower = slot, follower

    def forward(self, x: Tensor) -> Tensor:
        slot, follower = self.slot, self.follower
        follower.is_paused = True
        try:
            facts = follower.facts.get(x, Facts())
            use = _use_of(x, facts, follower.batch_size)
            site = (*calling_line(), use.channels)
            slot.uses.setdefault(site, use)
            slot.calls.append(site)
            y = slot.module(x)
            follower.inputs.append((slot, x, x._version))
            if y is x:
                y, follower.overwritten[x] = y.clone(), slot
            follower.facts[y] = facts
            return y
        finally:
            follower.is_paused = False


def _use_of(x: Tensor, facts: Facts, batch_size: int) -> Use:
    axis = facts.channel_axis
    if axis is None:
        axis = 1 if x.ndim > 3 else max(x.ndim - 1, 0)
    # Torch's own transformers put the tokens first.
    is_token_major = x.ndim == 3 and axis == 2 and x.shape[0] != batch_size == x.shape[1]
    return Use(facts, x.ndim, int(is_token_major), axis, x.shape[axis] if x.ndim else 0)


class _Follower(TorchFunctionMode):
    """Carries `Facts` from each operation's inputs to its outputs."""

    def __init__(self, model: nn.Module, batch_size: int) -> None:
        super().__init__()
        self.batch_size, self.is_paused = batch_size, False
        self.functional: list[str] = []
        self.inputs: list[tuple[Slot, Tensor, int]] = []
        self.overwritten = WeakIdKeyDictionary()
        self.facts = WeakIdKeyDictionary()
        for name, weight in model.named_parameters():
            self.facts[weight] = Facts(source=name, learns=weight.requires_grad, is_weight=True)
        for buffer in model.buffers():
            self.facts[buffer] = Facts(is_weight=True)
        self._names = defaultdict(str, {id(m): name for name, m in model.named_modules()})

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        outputs = _tensors_in(result)
        if self.is_paused or not outputs:
            return result
        name, inputs = getattr(func, "__name__", "").rstrip("_"), _tensors_in((args, kwargs))
        for x in inputs:
            if x in self.overwritten:
                self.overwritten[x].is_used_in_place = True
        if name in _RECTIFIERS:
            self.functional.append(self._caller())
        known = [(x, self.facts.get(x, Facts())) for x in inputs]
        for y in outputs if known else ():
            self.facts[y] = _facts_after(name, known, y)
        return result

    def _caller(self) -> str:
        frame: Any = sys._getframe()
        while frame and id(frame.f_locals.get("self")) not in self._names:
            frame = frame.f_back
        return (frame and self._names[id(frame.f_locals["self"])]) or "the model's forward"


def _facts_after(operation: str, inputs: list[tuple[Tensor, Facts]], y: Tensor) -> Facts:
    weights = [facts for _, facts in inputs if facts.is_weight]
    maps = [(x, facts) for x, facts in inputs if not facts.is_weight]
    is_layer = operation.startswith("conv") or operation == "linear"
    deciding = weights if (is_layer and weights) or not maps else [facts for _, facts in inputs]
    learning = [facts.learns for facts in deciding if facts.learns is not None]
    source = next((facts.source for facts in deciding if facts.source), None)
    learns = any(learning) if learning else None
    if not maps:
        return Facts(source=source, learns=learns, is_weight=True)

    x, facts = max(maps, key=lambda pair: pair[0].numel())
    if operation.startswith("conv") or operation in _FIRST_AXIS_NORMS:
        axis: int | None = 1
    elif operation == "linear" or (operation == "layer_norm" and facts.channel_axis is None):
        axis = y.ndim - 1
    else:
        axis = _moved_axis(x, facts.channel_axis, y)
    is_one_pixel = axis is not None and y.numel() == y.shape[0] * y.shape[axis]
    pools = _GLOBAL_POOLS + _OTHER_POOLS * (y.numel() < x.numel())
    is_pooled = all(each.is_pooled for _, each in maps)
    return Facts(axis, source, learns, is_pooled or (is_one_pixel and operation.startswith(pools)))


def _moved_axis(x: Tensor, axis: int | None, y: Tensor) -> int | None:
    """Where x's channels are in y, after a step that may permute, reshape, cut or join."""
    if axis is None or axis >= x.ndim:
        return None
    fitting = [each for each in range(1, y.ndim) if y.shape[each] == x.shape[axis]]
    if x.ndim == y.ndim and (x.numel() != y.numel() or not fitting):
        return axis
    is_view = y._base is not None
    return max(
        fitting,
        key=lambda each: (is_view and y.stride(each) == x.stride(axis), each == axis),
        default=None,
    )


def _tensors_in(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(values)[0] if isinstance(leaf, Tensor)]
