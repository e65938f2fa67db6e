"""Smooth forms of ReLU with a few learned constants."""

import torch
from torch import Tensor
from torch.nn import functional

from ...ops.patches import per_channel
from ...ops.precision import widen
from ..base import Activation, filled


class LearnableSwish(Activation):
    """y = x σ(κx), with one κ per channel. mmcv's `Swish` is SiLU, which has none."""

    def __init__(self, channels: int, inplace: bool = False) -> None:
        super().__init__(channels)
        self.kappa = filled(channels, 1)

    def formula(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(per_channel(self.kappa) * x)


class SMU(Activation):
    """Smooth maximum of x and alpha x (Biswas et al., CVPR 2022), with one learned mu."""

    initial_mu = 2.5

    def __init__(self, channels: int, alpha: float = 0.01, inplace: bool = False) -> None:
        super().__init__(channels)
        self.alpha = alpha
        self.mu = filled(1, self.initial_mu)

    @property
    def signature(self) -> str:
        return f"{super().signature}(alpha={self.alpha:g})"

    def formula(self, x: Tensor) -> Tensor:
        return 0.5 * ((1 + self.alpha) * x + self.smooth_abs((1 - self.alpha) * x))

    def smooth_abs(self, x: Tensor) -> Tensor:
        return x * torch.erf(self.mu * x)


class SMU1(SMU):
    """SMU with a square root for the absolute value."""

    initial_mu = 4.332461424154261e-9

    def smooth_abs(self, x: Tensor) -> Tensor:
        # The floor keeps the gradient finite where both x and mu are 0.
        return (x.square() + widen(self.mu).square()).clamp(min=1e-30).sqrt()


class ErfAct(Activation):
    """y = x erf(alpha e^(beta x)) (Biswas et al., AAAI 2022)."""

    def __init__(self, channels: int, inplace: bool = False) -> None:
        super().__init__(channels)
        self.alpha, self.beta = filled(1, 0.75), filled(1, 0.75)

    def formula(self, x: Tensor) -> Tensor:
        # erf is flat long before the cap, and an overflow would make the gradient NaN.
        return x * torch.erf(self.alpha * (self.beta * x).clamp(max=20).exp())


class Pserf(Activation):
    """y = x erf(gamma softplus(delta x)) (Biswas et al., AAAI 2022)."""

    def __init__(self, channels: int, inplace: bool = False) -> None:
        super().__init__(channels)
        self.gamma, self.delta = filled(1, 1.25), filled(1, 0.85)

    def formula(self, x: Tensor) -> Tensor:
        return x * torch.erf(self.gamma * functional.softplus(self.delta * x))
