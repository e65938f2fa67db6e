"""Keeps weight decay off the activations' parameters that must not have it."""

from torch import nn
from torch.optim import Optimizer

from ...activations.base import Activation


def exempt_activations(optimizer: Optimizer, model: nn.Module) -> None:
    """Move those parameters into groups without decay, whose other settings stay as they were."""
    exempt = {
        id(parameter)
        for module in model.modules()
        if isinstance(module, Activation)
        for parameter in module.undecayed_parameters()
    }
    for group in list(optimizer.param_groups):
        moved = [parameter for parameter in group["params"] if id(parameter) in exempt]
        if not moved or not group.get("weight_decay"):
            continue
        if len(moved) == len(group["params"]):
            group["weight_decay"] = 0.0
        else:
            group["params"] = [each for each in group["params"] if id(each) not in exempt]
            optimizer.add_param_group({**group, "params": moved, "weight_decay": 0.0})
