"""Lets a batch of one image through BatchNorm after global pooling."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...activations.sites import sited_prefixes
from ..loading.parcels import sample_count


class SingleSampleHook(Hook):
    """One value per channel has no statistics, so the running ones serve, as in our backbones."""

    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._switched: list[nn.Module] = []

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if sample_count(data_batch) != 1:
            return
        ours = sited_prefixes(runner.model)
        self._handles = [
            module.register_forward_pre_hook(self._switch)
            for name, module in runner.model.named_modules()
            if isinstance(module, _BatchNorm)
            and module.training
            and not (isinstance(module, nn.SyncBatchNorm) and runner.distributed)
            and not name.startswith(ours)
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
