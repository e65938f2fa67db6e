"""Lets a batch of one image through BatchNorm after global pooling."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...activations.sites.site import sites_in
from ..loading.parcels import sample_count


class SingleSampleHook(Hook):
    """Has a norm use its running statistics when it is given one value for each channel."""

    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._switched: list[nn.Module] = []

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if sample_count(data_batch) != 1:
            return
        # A hook would keep these from fusing, and their sites do the same by themselves.
        handed = [each for each in sites_in(runner.model) if each.site.has_conv]
        ours = {each.find(norm) for each in handed for norm in each.site.norms}
        self._handles = [
            module.register_forward_pre_hook(self._switch)
            for name, module in runner.model.named_modules()
            if isinstance(module, _BatchNorm)
            and module.training
            and not (isinstance(module, nn.SyncBatchNorm) and runner.distributed)
            and name not in ours
        ]

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        while self._handles:
            self._handles.pop().remove()
        while self._switched:
            self._switched.pop().train()

    def _switch(self, norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        norm.train(inputs[0][:, 0].numel() > 1)
        self._switched.append(norm)
