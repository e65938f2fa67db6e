"""Fractional derivatives of activations, of a learned order (Zamora Esquivel et al., ICPR 2020)."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from ..errors import InputError
from ..ops.branches import Branch
from ..ops.curve_tables import DEGREES, curve_basis
from ..ops.fractional import fractional_curve, fractional_relu, ramp_gain
from ..ops.fused import fractional as fused
from ..ops.fused.dispatch import is_recording
from ..ops.fused.site import Pointwise
from ..ops.patches import per_channel
from ..ops.precision import widen
from .base import Activation, filled


class FractionalActivation(Activation):
    """Has one order per channel, between 0 and `max_order`.

    Args:
        initial_order: At 0 the layer starts as the ordinary activation.
    """

    max_order: ClassVar[int] = 2

    def __init__(self, channels: int, initial_order: float = 0, inplace: bool = False) -> None:
        super().__init__(channels)
        self.raw_order = self._bounded("initial_order", initial_order, self.max_order)

    @property
    def order(self) -> Tensor:
        return self._in_range(self.raw_order, self.max_order)

    def _bounded(self, name: str, value: float, limit: int) -> nn.Parameter:
        if not 0 <= value <= limit:
            raise InputError(f"{name} must lie between 0 and {limit}, got {value}")
        return filled(self.channels, value)

    def _in_range(self, raw: nn.Parameter, limit: int) -> Tensor:
        if is_recording() and not self.training:
            # An exported graph cannot change its parameters.
            return widen(raw).clamp(0, limit)
        # Projecting on use stands in for a hook after each optimiser step. Unlike a clamp in the
        # graph, it leaves a value at the edge its gradient. Through .data, earlier calls that
        # saved the parameter for their backward pass stay valid.
        raw.data.clamp_(0, limit)
        return widen(raw)


class FractionalReLU(FractionalActivation):
    """y = x^(1-a) / Γ(2-a) for x > 0: from ReLU at order 0 to the step at order 1."""

    max_order = 1
    has_kernel = True

    def pointwise(self, branches: Sequence[Branch]) -> Pointwise:
        return fused.power(self.order)

    def formula(self, x: Tensor) -> Tensor:
        return fractional_relu(x, self.order)


class TabulatedActivation(FractionalActivation):
    """Built on one curve of `ops.curve_tables`."""

    curve: ClassVar[str]
    basis: Tensor

    def __init__(self, channels: int, initial_order: float = 0, inplace: bool = False) -> None:
        super().__init__(channels, initial_order)
        self.register_buffer("basis", curve_basis(self.curve), persistent=False)
        self._table_memo: list[Tensor] = []

    def formula(self, x: Tensor) -> Tensor:
        return fractional_curve(x, self.order.to(x.dtype), self.basis, DEGREES[self.curve])

    def pointwise(self, branches: Sequence[Branch]) -> Pointwise:
        return fused.curve(self.order, self.basis, self._table_memo)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        # The basis follows the layer to another device, but not to another precision.
        super()._apply(fn, *args, **kwargs)
        self.basis = curve_basis(self.curve).to(self.basis.device)
        return self


class FractionalSoftplus(TabulatedActivation):
    """Softplus at order 0, the sigmoid at 1, and the sigmoid's derivative at 2."""

    curve = "softplus"
    has_kernel = True


class FractionalSwish(TabulatedActivation):
    """SiLU at order 0, and its derivatives at 1 and 2."""

    curve = "swish"
    has_kernel = True


class FractionalTanh(TabulatedActivation):
    """Tanh at order 0, and its derivatives at 1 and 2."""

    curve = "sigmoid"

    def formula(self, x: Tensor) -> Tensor:
        # tanh x = 2 sigmoid(2x) - 1. The constant is differentiated over a memory of length 1.
        order = per_channel(self.order)
        return 2 ** (1 + order) * super().formula(2 * x) - (1 - order) * ramp_gain(order)


class FractionalTwoParameter(TabulatedActivation):
    """The derivative of ln(e^(-bx) + e^x), with a learned blend b between 0 and 1 per channel.

    Args:
        initial_blend: 0 is the softplus family; at 1, orders 1 and 2 are tanh and its derivative.
    """

    curve = "softplus"

    def __init__(
        self,
        channels: int,
        initial_order: float = 0,
        initial_blend: float = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(channels, initial_order)
        self.raw_blend = self._bounded("initial_blend", initial_blend, 1)

    @property
    def blend(self) -> Tensor:
        return self._in_range(self.raw_blend, 1)

    def formula(self, x: Tensor) -> Tensor:
        # It is softplus((1+b)x) - bx. The linear part is differentiated over a memory of length 1.
        order, blend = per_channel(self.order), per_channel(self.blend)
        linear = blend * ramp_gain(order) * (x * (1 - order) + order)
        return (1 + blend) ** order * super().formula((1 + blend) * x) - linear
