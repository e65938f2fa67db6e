"""Runs a model once, to learn where its activations are and what each is given."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from ...errors import InputError
from ...ops.fused.dispatch import running_on
from ..base import Activation
from ..sites.curves import Curve, curve_of
from ..sites.passes import evaluating, without_consequences
from ..sites.probes import Probe
from .following import Facts, Follower, NormOutput
from .per_call import PerCall


class Place(NamedTuple):
    """What tells one call of a module from its other calls. Calls that agree share a layer."""

    # The last of the owner's modules with weights that has run.
    after: str
    channel_axis: int
    channels: int
    # The calling function and line. They only part calls here, and no model or file keeps them.
    caller: tuple[str, int]


@dataclass
class Use:
    """What an activation is given at one place."""

    facts: Facts
    ndim: int
    batch_axis: int
    # For each call: the output of norms that it was given, if it was given one.
    norm_outputs: list[NormOutput | None] = field(default_factory=list)


@dataclass
class Found:
    """An activation module under one name. The same instance may have several."""

    path: str
    owner: nn.Module
    module: nn.Module
    curve: Curve
    uses: dict[Place, Use] = field(default_factory=dict)
    # In evaluation (False) and in training (True): each call, with its cue for `PerCall`.
    calls: dict[bool, list[tuple[str | None, Place]]] = field(default_factory=dict)
    # The model goes on with the tensor that the module changed in place.
    is_used_in_place: bool = False
    # The model changes the module's input afterwards, which ReLU's backward pass does not need.
    loses_its_input: bool = False

    def put(self, module: nn.Module) -> None:
        self.owner.add_module(self.path.rpartition(".")[2], module)


class Trace(NamedTuple):
    found: list[Found]
    # The modules that call an activation as a function.
    functional: list[str]
    # How often each norm has run.
    norm_calls: Counter[str]
    outputs: Any


def trace(model: nn.Module, run: Callable[[], Any], batch_size: int) -> Trace:
    """Watch `run`, which calls the model on `batch_size` samples and returns its outputs."""
    found = list(_find_activations(model, "", set()))
    follower = Follower(model)
    with evaluating(model), without_consequences(model), running_on(None):
        with _spying(found, False, follower, batch_size) as spies, follower:
            outputs = run()
        follower.finish(outputs)
        for spy in spies:
            spy.found.loses_its_input = any(x._version != version for x, version in spy.inputs)
            spy.found.is_used_in_place = spy in follower.reread
            spy.found.calls[True] = spy.found.calls[False]
        # An owner may call a shared activation at further places while it trains.
        shared = [each for each in found if len(each.uses) > 1]
        for each in shared:
            each.owner.training = True
        if shared:
            with suppress(Exception), _spying(shared, True, Follower(model), batch_size):
                run()
    return Trace(found, follower.functional, follower.norm_calls, outputs)


def trace_first(model: nn.Module, probes: Iterable[Probe], advice: str) -> tuple[Trace, Probe]:
    """Trace the model with the first of the probes that it takes."""
    failures = []
    for probe in probes:
        try:
            return trace(model, partial(probe.run, model), probe.batch_size), probe
        except Exception as error:  # Each model has its own way to refuse a size.
            failures.append(f"{type(error).__name__}: {error}".splitlines()[0])
    raise InputError(
        f"Cannot find the activations of {type(model).__name__}, since it does not run on an "
        f"image alone ({failures[0]}). {advice}"
    )


def _find_activations(owner: nn.Module, prefix: str, seen: set[nn.Module]) -> Iterator[Found]:
    seen.add(owner)
    # Not named_children, which lists a shared module once.
    for name, child in owner._modules.items():
        if child is None or child in seen or isinstance(child, Activation | PerCall):
            continue
        # mmcv's Hardswish has a ReLU6 inside, which is no site. A Sequential only holds one.
        is_candidate = next(child.parameters(), None) is None and type(child) is not nn.Sequential
        if curve := is_candidate and curve_of(child):
            yield Found(prefix + name, owner, child, curve)
        else:
            yield from _find_activations(child, f"{prefix}{name}.", seen)


@contextmanager
def _spying(
    found: list[Found], is_training: bool, follower: Follower, batch_size: int
) -> Iterator[list["_Spy"]]:
    """Put a spy in each activation's place. Their calls are kept unless the pass fails."""
    by_owner: dict[nn.Module, list[_Spy]] = defaultdict(list)
    with ExitStack() as stack:
        for each in found:
            by_owner[each.owner].append(spy := _Spy(each, is_training, follower, batch_size))
            each.put(spy)
            stack.callback(each.put, each.module)
        for owner, spies in by_owner.items():
            for name, module in [("", owner), *_weighted_parts(owner)]:
                stack.enter_context(module.register_forward_pre_hook(partial(_cue, spies, name)))
        spies = [spy for each in by_owner.values() for spy in each]
        yield spies
        for spy in (spy for spy in spies if spy.calls or not is_training):
            spy.found.calls[is_training] = spy.calls


def _weighted_parts(owner: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The owner's children that have weights, with those of its lists in the lists' place."""
    for name, child in owner.named_children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from ((f"{name}.{inner}", part) for inner, part in _weighted_parts(child))
        elif next(child.parameters(), None) is not None:
            yield name, child


def _cue(spies: list["_Spy"], name: str, *_: Any) -> None:
    for spy in spies:
        spy.after = spy.cue = name


class _Spy(nn.Module):
    """Stands in an activation's place, and notes each call."""

    def __init__(
        self, found: Found, is_training: bool, follower: Follower, batch_size: int
    ) -> None:
        super().__init__()
        self.found, self.follower, self.batch_size = found, follower, batch_size
        self.is_counting_only, self.after = is_training, ""
        self.cue: str | None = None
        self.calls: list[tuple[str | None, Place]] = []
        self.inputs: list[tuple[Tensor, int]] = []

    def forward(self, x: Tensor) -> Tensor:
        with self.follower.paused():
            facts = self.follower.facts.get(x, Facts())
            batch_axis, axis = _axes_of(x, facts, self.batch_size)
            place = Place(self.after, axis, x.shape[axis] if x.ndim else 0, _caller())
            self.calls.append((self.cue, place))
            self.cue = None
            if not self.is_counting_only:
                use = self.found.uses.setdefault(place, Use(facts, x.ndim, batch_axis))
                use.norm_outputs.append(self.follower.use_up(x))
            y = self.found.module(x)
            self.inputs.append((x, x._version))
            if y is x:
                y, self.follower.overwritten[x] = y.clone(), self
            self.follower.facts[y] = facts
            return y


def _axes_of(x: Tensor, facts: Facts, batch_size: int) -> tuple[int, int]:
    """The axis of the samples, and that of the channels."""
    axis = facts.channel_axis
    if axis is None:
        axis = 1 if x.ndim > 3 else max(x.ndim - 1, 0)
    # Torch's own transformers put the tokens first.
    is_token_major = x.ndim == 3 and axis == 2 and x.shape[0] != batch_size == x.shape[1]
    return int(is_token_major), axis


def _caller() -> tuple[str, int]:
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith((__name__, "torch.nn.modules.module")):
        frame = frame.f_back
    return frame.f_code.co_name, frame.f_lineno
