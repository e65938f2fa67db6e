"""Gates: the factor in (0, 1) by which AdaShift multiplies x. Any elementwise module can be one."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class SigmoidGate(nn.Module):
    def forward(self, t: Tensor) -> Tensor:
        return torch.sigmoid(t)


class GELUGate(nn.Module):
    def forward(self, t: Tensor) -> Tensor:
        return 0.5 + 0.5 * torch.erf(t * 0.5**0.5)


class MishGate(nn.Module):
    def forward(self, t: Tensor) -> Tensor:
        return torch.tanh(functional.softplus(t))


class TanhGate(nn.Module):
    def forward(self, t: Tensor) -> Tensor:
        return 0.5 + 0.5 * torch.tanh(t)


GATES = dict(sigmoid=SigmoidGate, gelu=GELUGate, mish=MishGate, tanh=TanhGate)
