"""Residual blocks with an activation of their own at each site.

The stock blocks share one ReLU between sites of different widths.
"""

from typing import Any

import torch
from mmengine.model import BaseModule
from mmpretrain.models.backbones import resnet
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


def apply_layer(layer: nn.Module, x: Tensor) -> Tensor:
    """Call `layer`. A BatchNorm given one value per channel uses its running statistics."""
    if x.numel() == x.shape[1] and isinstance(layer, _BatchNorm) and not _spans_ranks(layer):
        return functional.batch_norm(
            x, layer.running_mean, layer.running_var, layer.weight, layer.bias, eps=layer.eps
        )
    return layer(x)


def _spans_ranks(norm: nn.Module) -> bool:
    return isinstance(norm, nn.SyncBatchNorm) and torch.distributed.is_initialized()


class SitedBlock(BaseModule):
    """What the two blocks share. The backbone adds the activations; act3 follows the sum."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        del self.relu

    def site_layers(self) -> dict[str, tuple[nn.Conv2d, nn.Module]]:
        """For each site, the convolution and the norm that feed it."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        if self.with_cp and x.requires_grad:
            return checkpoint(self._compute, x, use_reentrant=False)
        return self._compute(x)

    def _compute(self, x: Tensor) -> Tensor:
        main = shortcut = x
        for site, (conv, norm) in self.site_layers().items():
            main = apply_layer(norm, conv(main))
            if site != "act3":
                main = getattr(self, site)(main)
        for layer in self.downsample or ():
            shortcut = apply_layer(layer, shortcut)
        return self.act3(self.drop_path(main) + shortcut)


class BasicBlock(SitedBlock, resnet.BasicBlock):
    def site_layers(self) -> dict[str, tuple[nn.Conv2d, nn.Module]]:
        return dict(act1=(self.conv1, self.norm1), act3=(self.conv2, self.norm2))


class Bottleneck(SitedBlock, resnet.Bottleneck):
    def site_layers(self) -> dict[str, tuple[nn.Conv2d, nn.Module]]:
        return dict(
            act1=(self.conv1, self.norm1),
            act2=(self.conv2, self.norm2),
            act3=(self.conv3, self.norm3),
        )
