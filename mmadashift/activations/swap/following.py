"""Follows each tensor through a model's operations, for `tracing`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten
from torch.utils.weak import WeakIdKeyDictionary

from ...ops.fused.deferred import can_defer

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


@dataclass
class NormOutput:
    """The output of a BatchNorm, or the sum of one with another map."""

    norm: str | None = None
    terms: list["NormOutput"] = field(default_factory=list)
    # The sum is written into its first term, which must then wait too.
    is_in_place: bool = False
    # What a fused site would read later instead, each with its version.
    inputs: list[tuple[Tensor, int]] = field(default_factory=list)
    uses: int = 0

    def waiting_norms(self) -> tuple[str, ...]:
        """The norms that feed one activation through this output, and nothing else."""
        if self.uses != 1 or any(x._version != version for x, version in self.inputs):
            return ()
        if self.norm is not None:
            return (self.norm,)
        if self.is_in_place and not self.terms[0].waiting_norms():
            return ()
        return tuple(norm for term in self.terms for norm in term.waiting_norms())


class Follower(TorchFunctionMode):
    """Carries `Facts` from each operation's inputs to its outputs, and counts the norms' uses."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.functional: list[str] = []
        self.norm_calls: Counter[str] = Counter()
        # Who has changed a tensor in place, and those of them whose tensor was read afterwards.
        self.overwritten = WeakIdKeyDictionary()
        self.reread: set[Any] = set()
        self.facts = WeakIdKeyDictionary()
        for name, weight in model.named_parameters():
            self.facts[weight] = Facts(source=name, learns=weight.requires_grad, is_weight=True)
        for buffer in model.buffers():
            self.facts[buffer] = Facts(is_weight=True)
        modules = dict(model.named_modules())
        self._names = defaultdict(str, {id(module): name for name, module in modules.items()})
        self._norms = {id(m.running_var): name for name, m in modules.items() if can_defer(m)}
        self._norm_outputs = WeakIdKeyDictionary()
        self._is_paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def use_up(self, x: Tensor) -> NormOutput | None:
        """Count a use of x, and return what it is if it comes from a norm."""
        if (output := self._norm_outputs.get(x)) is not None:
            output.uses += 1
        return output

    def finish(self, outputs: Any) -> None:
        """Count what the model returns as used."""
        for y in _tensors_in(outputs):
            self.use_up(y)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        outputs = _tensors_in(result)
        if self._is_paused or not outputs:
            return result
        name, inputs = getattr(func, "__name__", ""), _tensors_in((args, kwargs))
        self.reread |= {self.overwritten[x] for x in inputs if x in self.overwritten}
        self._follow_norms(name, inputs, outputs[0], is_plain=not kwargs)
        if (name := name.rstrip("_")) in _RECTIFIERS:
            self.functional.append(self._caller())
        known = [(x, self.facts.get(x, Facts())) for x in inputs]
        for y in outputs if known else ():
            self.facts[y] = _facts_after(name, known, y)
        return result

    def _follow_norms(
        self, operation: str, inputs: list[Tensor], y: Tensor, is_plain: bool
    ) -> None:
        terms = [self.use_up(x) or NormOutput() for x in inputs]
        if operation == "batch_norm" and y.ndim == 4:
            if norm := next((self._norms[id(x)] for x in inputs if id(x) in self._norms), None):
                self.norm_calls[norm] += 1
                self._norm_outputs[y] = NormOutput(norm, inputs=[(inputs[0], inputs[0]._version)])
        elif (
            operation in ("add", "add_") and is_plain and [x.shape for x in inputs] == 2 * [y.shape]
        ):
            # A site takes two branches, so an earlier sum counts as a plain map.
            terms = [term if term.norm else NormOutput() for term in terms]
            maps = [(x, x._version) for x in inputs if x is not y and x not in self._norm_outputs]
            self._norm_outputs[y] = NormOutput(None, terms, y is inputs[0], maps)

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
    pools = (*_GLOBAL_POOLS, *(_OTHER_POOLS if y.numel() < x.numel() else ()))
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
