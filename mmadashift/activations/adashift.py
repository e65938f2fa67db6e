"""AdaShift (Cai, CVPR 2024): y = x * gate(x + shift), with the shift computed from x."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..errors import InputError, suggest
from ..ops.branches import Branch
from ..ops.fused.jobs import GATE
from ..ops.fused.site import Pointwise
from ..ops.patches import per_channel, pool_patches, spread_patches
from ..ops.precision import widen, without_autocast
from .base import Activation, filled
from .gates import GATES, SigmoidGate
from .merge_shifts import MergeShift
from .prototypes import PROTOTYPES
from .shifts import GlobalShift, Shift, as_simple

Part = str | Callable[..., nn.Module]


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
        count, has_kappa, _ = PROTOTYPES[prototype]
        shifts = [shift_type(channels, **options) for _ in range(count)]
        if not all(isinstance(built, Shift) for built in shifts):
            raise InputError(f"The shift {shift} must be a subclass of mmadashift.Shift.")
        self.shift: Any
        self.shift, self.second_shift = [*shifts, None, None][:2]
        self.gate = _find_part(gate, "gate", GATES)()
        self.kappa = filled(channels, 1) if has_kappa else None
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
        return self.prototype is None and type(self.gate) is SigmoidGate

    @property
    def signature(self) -> str:
        parts = [self.shift and self.shift.signature, type(self.gate).__name__, self.prototype]
        return f"AdaShift({', '.join(filter(None, parts))})"

    def undecayed_parameters(self) -> Iterator[nn.Parameter]:
        # The recipes decide: those for classification exempt flat parameters, the others nothing.
        return iter(())

    def pointwise(self, branches: Sequence[Branch]) -> Pointwise:
        # The site outlives this call, and must not keep the maps alive.
        shift, convs = self.shift, self._convs(branches)
        simple = None if torch.is_grad_enabled() else as_simple(shift, branches[0].features.device)
        return Pointwise(
            GATE, lambda means: shift(*means, *convs), shift.grid, self.needs_shortcut, simple
        )

    def activate(self, main: Branch, shortcut: Branch | None) -> Tensor:
        branches = [main] if shortcut is None else [main, shortcut]
        maps = [branch.evaluate() for branch in branches]
        total = sum(maps[1:], maps[0])
        with without_autocast(total):
            x = widen(total)
            argument, carrier = self.terms(x, self.shifts_of(x, maps, branches))
            return (carrier * self.gate(argument)).to(total.dtype)

    def shifts_of(
        self, x: Tensor, maps: Sequence[Tensor], branches: Sequence[Branch]
    ) -> list[Tensor]:
        """Each Δ, in a shape that broadcasts against x, the sum of the branches' maps."""
        sources = [widen(each) for each in maps] if self.needs_shortcut else [x]
        shifts = []
        for shift in filter(None, (self.shift, self.second_shift)):
            means = [pool_patches(source, shift.grid) for source in sources]
            shifts.append(spread_patches(shift(*means, *self._convs(branches)), x, shift.grid))
        return shifts

    def terms(self, x: Tensor, shifts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The gate's argument, and what the gate multiplies."""
        kappa = None if self.kappa is None else per_channel(self.kappa)
        return PROTOTYPES[self.prototype].terms(x, kappa, *shifts)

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
