"""Refuses to train a model in which a new activation is frozen. Our runner adds this hook."""

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...activations.base import Activation
from ...activations.sites.site import sites_in
from ...errors import InputError, abridge


class FrozenActivationHook(Hook):
    """Checks the layers outside our backbones, whose frozen stages the loading rule checks."""

    def before_run(self, runner: Runner) -> None:
        modules = dict(runner.model.named_modules())
        ours = {each.layer for each in sites_in(runner.model) if each.site.is_frozen}
        self._initial = {
            name: [(parameter, parameter.detach().clone()) for parameter in module.parameters()]
            for name, module in modules.items()
            if isinstance(module, Activation) and module not in ours
        }

    def before_train(self, runner: Runner) -> None:
        # Some backbones freeze their stages only here.
        runner.model.train()
        stuck = [
            name
            for name, pairs in self._initial.items()
            if pairs and all(not p.requires_grad and torch.equal(p, start) for p, start in pairs)
        ]
        if stuck:
            raise InputError(
                f"The activations {abridge(stuck)} are frozen at their initial values, and would "
                "never learn. Freeze no stage there (frozen_stages=-1), or start from weights "
                "that were trained with them."
            )
