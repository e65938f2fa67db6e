"""AdaShift (Cai, CVPR 2024): y = x * gate(k x + shift), with the shift computed from x.

The sharpness k is 1 in the paper, and a constant that `sites.matching` sets for trained weights.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import InputError, suggest
from ..ops.branches import Branch
from ..ops.fused.plan import GATE, GLOBAL, MERGING_MODULE, MODULE, ZERO
from ..ops.fused.site import Pointwise
from ..ops.patches import per_channel, pool_patches, spread_patches
from ..ops.precision import widen, without_autocast
from ..ops.torch_private import has_hooks, is_compiling
from .base import Activation, filled
from .gates import GATES, SigmoidGate
from .merge_shifts import MergeShift
from .prototypes import PROTOTYPES
from .shifts import GlobalShift, Shift, as_simple
from .token_layers import ChannelNorm

Part = str | Callable[..., nn.Module]
# What matching sets, and training leaves alone.
MATCHED_KEYS = ("sharpness", "bounds", "ramp")
# Finite, and even in fp16, since hooks average buffers.
NO_CEILING = 65504.0
_MATCHED_GAIN = 0.01


class AdaShift(Activation):
    """Any shift with any gate.

    Args:
        shift: A subclass of Shift, or its registered name.
        gate: "sigmoid", "gelu", "mish" or "tanh"; or an elementwise module's class or
            registered name.
        prototype: "CG1" to "CG7", for one of the paper's ablations.
        **shift_options: Passed to the shift.
    """

    default_shift: ClassVar[Any] = GlobalShift
    default_shift_options: ClassVar[dict[str, Any]] = {}

    sharpness: Tensor
    # The leak and the ceiling, at a site whose stock activation has either.
    bounds: Tensor | None
    # At a site of Hardswish: 1 if the sigmoid has given way to its straight ramp.
    ramp: Tensor | None
    # Is shown each Δ. Unlike a hook on the shift, it leaves the layer on the fused path.
    # Compiled code ignores it, and would otherwise be compiled again whenever it changes.
    observer: Callable[[Tensor], None] | None = None

    def __init__(
        self,
        channels: int,
        *,
        shift: Part | None = None,
        gate: Part = "sigmoid",
        prototype: str | None = None,
        inplace: bool = False,
        **shift_options: Any,
    ) -> None:
        super().__init__(channels)
        if prototype not in PROTOTYPES:
            raise InputError(f"prototype must be one of CG1 to CG7, got {prototype!r}")
        self.prototype = prototype
        shift_type = _find_part(shift or self.default_shift, "shift", {})
        options = self.default_shift_options | shift_options
        count, has_kappa, *_ = PROTOTYPES[prototype]
        shifts = [shift_type(channels, **options) for _ in range(count)]
        if not all(isinstance(built, Shift) for built in shifts):
            raise InputError(f"The shift {shift} must be a subclass of mmadashift.Shift.")
        self.shift: Any
        self.shift, self.second_shift = [*shifts, None, None][:2]
        self.gate = _find_part(gate, "gate", GATES)()
        self.kappa = filled(channels, 1) if has_kappa else None
        self.register_buffer("sharpness", torch.ones(()))
        self.register_buffer("bounds", None)
        self.register_buffer("ramp", None)
        if isinstance(self.shift, MergeShift):
            self.needs_shortcut, self.needs_conv = True, self.shift.needs_conv

    @classmethod
    def option_names(cls, shift: Part | None = None) -> list[str]:
        """The layer's own options and its shift's."""
        owners = (AdaShift, _find_part(shift or cls.default_shift, "shift", {}))
        parameters = [p for owner in owners for p in inspect.signature(owner).parameters.values()]
        return [each.name for each in parameters if each.kind < each.VAR_KEYWORD]

    @property
    def has_kernel(self) -> bool:  # type: ignore[override]
        return self.prototype in (None, "CG1") and type(self._modules["gate"]) is SigmoidGate

    @property
    def signature(self) -> str:
        parts = [self.shift and self.shift.signature, type(self.gate).__name__, self.prototype]
        return f"AdaShift({', '.join(filter(None, parts))})"

    def undecayed_parameters(self) -> Iterator[nn.Parameter]:
        # The recipes decide: those for classification exempt flat parameters, the others nothing.
        return iter(())

    def make_room(self, *, bounds: bool, ramp: bool) -> None:
        """Add the buffers that a match will need. Hooks copy a model before it loads."""
        if bounds:
            self.bounds = self.sharpness.new_tensor([0, NO_CEILING])
        if ramp and type(self.gate) is SigmoidGate:
            self.ramp = self.sharpness.new_zeros(())

    def set_curve(self, sharpness: float = 1, **others: Any) -> None:
        """Set the matched buffers that the layer has. The defaults give the paper's layer."""
        for name, values in self._curve(sharpness, **others).items():
            getattr(self, name).copy_(values)

    def complete(self, weights: dict[str, Tensor], prefix: str) -> None:
        """Add the matched buffers that the weights lack, with the values of the paper's layer."""
        for name, values in self._curve().items():
            weights.setdefault(prefix + name, values)

    @torch.no_grad()
    def calm_shifts(self) -> None:
        """Have the shifts start near doing nothing, as those after a projection do not."""
        for shift in (self.shift, self.second_shift):
            if isinstance(norm := getattr(shift, "out_norm", None), ChannelNorm):
                norm.weight.clamp_(-_MATCHED_GAIN, _MATCHED_GAIN)
                norm.bias.fill_(shift is self.shift and PROTOTYPES[self.prototype].shift_is_factor)

    def response(self, x: Tensor, sharpness: Any, shift: float = 0) -> Tensor:
        """y at this sharpness and a fixed shift."""
        x = widen(x)
        return self._bounded(x, self.opening(sharpness * x + shift))

    def pointwise(self, branches: Sequence[Branch]) -> Pointwise | None:
        shift: Any = self._modules.get("shift")
        buffers: Any = self._buffers
        constants = [buffers["sharpness"], buffers["bounds"], buffers["ramp"]]
        if constants[0].dtype != torch.float32:
            constants = [None if held is None else held.float() for held in constants]
        if shift is None:
            return Pointwise(GATE, ZERO, (), constants)
        # What a hook takes from the shift may reach the loss, and the site's graph is closed.
        if has_hooks(shift) or any(map(has_hooks, shift._modules.values())):
            return None
        simple, observer = as_simple(shift), None if is_compiling() else self.observer
        if simple and simple.affine is None:
            return Pointwise(GATE, GLOBAL, simple[:2], constants, simple, observer)
        # The site outlives this call, and must not keep the maps alive.
        convs = self._convs(branches)
        owners = [shift, *filter(None, convs if self.needs_conv else ())]
        return Pointwise(
            GATE,
            MERGING_MODULE if self.needs_shortcut else MODULE,
            list({id(each): each for owner in owners for each in owner.parameters()}.values()),
            constants,
            simple,
            observer,
            lambda *means: shift(*means, *convs),
            shift.grid,
        )

    def activate(self, main: Branch, shortcut: Branch | None) -> Tensor:
        branches = [main] if shortcut is None else [main, shortcut]
        maps = [branch.evaluate() for branch in branches]
        total = sum(maps[1:], maps[0])
        with without_autocast(total):
            x = widen(total)
            argument, carrier = self.terms(x, self.shifts_of(x, maps, branches))
            return self._bounded(carrier, self.opening(argument)).to(total.dtype)

    def shifts_of(
        self, x: Tensor, maps: Sequence[Tensor], branches: Sequence[Branch]
    ) -> list[Tensor]:
        """Each Δ, in a shape that broadcasts against x, the sum of the branches' maps."""
        sources = [widen(each) for each in maps] if self.needs_shortcut else [x]
        shifts = []
        for shift in filter(None, (self.shift, self.second_shift)):
            means = [pool_patches(source, shift.grid) for source in sources]
            values = shift(*means, *self._convs(branches))
            if not is_compiling() and self.observer and shift is self.shift:
                self.observer(values)
            shifts.append(spread_patches(values, x, shift.grid))
        return shifts

    def terms(self, x: Tensor, shifts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The gate's argument, and what the gate multiplies."""
        kappa = None if self.kappa is None else per_channel(self.kappa)
        return PROTOTYPES[self.prototype].terms(x, self.sharpness, kappa, *shifts)

    def opening(self, argument: Tensor) -> Tensor:
        """The gate's value."""
        if self.ramp is None:
            return self.gate(argument)
        return torch.where(self.ramp > 0.5, functional.hardsigmoid(argument), self.gate(argument))

    def _matched(self) -> dict[str, Tensor]:
        return {name: held for name in MATCHED_KEYS if (held := self._buffers[name]) is not None}

    def _curve(
        self, sharpness: float = 1, leak: float = 0, ceiling: float = NO_CEILING, ramp: bool = False
    ) -> dict[str, Tensor]:
        values = dict(sharpness=sharpness, bounds=[leak, ceiling], ramp=ramp)
        return {name: held.new_tensor(values[name]) for name, held in self._matched().items()}

    def _bounded(self, carrier: Tensor, opening: Tensor) -> Tensor:
        if self.bounds is None:
            return carrier * opening
        leak, ceiling = self.bounds.to(carrier.dtype)
        return (carrier * (leak + (1 - leak) * opening)).clamp(max=ceiling)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if any(prefix + name in state_dict for name, _ in self.named_parameters()):
            self.complete(state_dict, prefix)
        # Weights without this layer leave it as it is.
        for name, held in self._matched().items():
            state_dict.setdefault(prefix + name, held.clone())
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _convs(self, branches: Sequence[Branch]) -> list[nn.Conv2d | None]:
        return [branch.conv for branch in branches] if self.needs_shortcut else []

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", prototype={self.prototype}" if self.prototype else "")


def _find_part(part: Part, role: str, built_in: dict[str, Any]) -> Callable[..., Any]:
    if not isinstance(part, str):
        return part
    if part in built_in:
        return built_in[part]
    # Imported here, so that the built-in layers need torch alone.
    from mmengine.registry import MODELS

    with MODELS.switch_scope_and_registry(None) as registry:
        found = registry.get(part)
    if found is None:
        known = [*built_in, *(name for name in MODELS.module_dict if name.endswith(role.title()))]
        raise InputError(f"No {role} named {part!r} is registered.{suggest(part, known)}")
    return found
