"""LAMB (You et al., ICLR 2020), with the options, state and results of mmpretrain's."""

import math
from typing import Any

import torch
from torch import Tensor

from ...errors import refuse_unknown

_DEFAULTS = dict(
    bias_correction=True,
    betas=(0.9, 0.999),
    eps=1e-6,
    weight_decay=0.01,
    grad_averaging=True,
    max_grad_norm=1.0,
    trust_clip=False,
    always_adapt=False,
)


class Lamb(torch.optim.Optimizer):
    """Works on whole groups. mmpretrain's waits for the card, and launches for each parameter."""

    def __init__(self, params: Any, lr: float = 1e-3, **options: Any) -> None:
        refuse_unknown(options, list(_DEFAULTS), "Lamb")
        super().__init__(params, dict(_DEFAULTS, lr=lr, **options))

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        learning = [[p for p in g["params"] if p.grad is not None] for g in self.param_groups]
        if gradients := [each.grad for parameters in learning for each in parameters]:
            excess = _norms(gradients).norm() / self.defaults["max_grad_norm"]
            torch._foreach_div_(gradients, excess.clamp(min=1))
        for group, parameters in zip(self.param_groups, learning, strict=True):
            group["step"] = group.get("step", 0) + 1
            if parameters:
                self._update(group, parameters)
        return loss

    def _update(self, group: dict[str, Any], parameters: list[Any]) -> None:
        gradients = [each.grad for each in parameters]
        for each in (each for each in parameters if not self.state[each]):
            self.state[each].update(
                exp_avg=torch.zeros_like(each), exp_avg_sq=torch.zeros_like(each)
            )
        means, squares = ([self.state[p][k] for p in parameters] for k in ("exp_avg", "exp_avg_sq"))
        first, second = group["betas"]
        torch._foreach_mul_(means, first)
        torch._foreach_add_(means, gradients, alpha=1 - first if group["grad_averaging"] else 1)
        torch._foreach_mul_(squares, second)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - second)

        age = group["step"] if group["bias_correction"] else math.inf
        spreads = torch._foreach_sqrt(squares)
        torch._foreach_div_(spreads, math.sqrt(1 - second**age))
        torch._foreach_add_(spreads, group["eps"])
        updates = torch._foreach_div(means, spreads)
        torch._foreach_div_(updates, 1 - first**age)
        if group["weight_decay"] or group["always_adapt"]:
            torch._foreach_add_(updates, parameters, alpha=group["weight_decay"])
            sizes, lengths = _norms(parameters), _norms(updates)
            trust = torch.where((sizes > 0) & (lengths > 0), sizes / lengths, 1)
            trust = trust.clamp(max=1) if group["trust_clip"] else trust
            torch._foreach_mul_(updates, trust.unbind())
        torch._foreach_add_(parameters, updates, alpha=-group["lr"])


def _norms(tensors: Any) -> Tensor:
    return torch.stack(torch._foreach_norm(tensors))
