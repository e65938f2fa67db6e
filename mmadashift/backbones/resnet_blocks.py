"""Residual blocks with an activation of their own at each site.

The stock blocks share one ReLU between sites of different widths.
"""

from typing import Any

from mmengine.model import BaseModule
from mmpretrain.models.backbones import resnet
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..activations.base import run_site
from ..ops.branches import Branch, convolve


class SitedBlock(BaseModule):
    """What the two blocks share. The backbone adds the activations.

    act3 follows the sum, unless it is a layer that precedes it. A shortcut with a convolution
    then has such a layer too, act_res.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        del self.relu

    @property
    def activates_before_sum(self) -> bool:
        return getattr(self.act3, "precedes_sum", False)

    def site_layers(self) -> dict[str, tuple[nn.Conv2d, nn.Module]]:
        """For each site, the convolution and the norm that feed it."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        if self.with_cp and x.requires_grad:
            return checkpoint(self._compute, x, use_reentrant=False)
        return self._compute(x)

    def _compute(self, x: Tensor) -> Tensor:
        *inner, (_, (last_conv, last_norm)) = self.site_layers().items()
        hidden = x
        for site, (conv, norm) in inner:
            hidden = run_site(getattr(self, site), convolve(conv, norm, hidden))
        main, shortcut = convolve(last_conv, last_norm, hidden), self._shortcut(x)
        if self.activates_before_sum:
            passed = x if self.downsample is None else run_site(self.act_res, shortcut)
            return self.drop_path(run_site(self.act3, main)) + passed
        if self.training and not isinstance(self.drop_path, nn.Identity):
            main = main._replace(drop_path=self.drop_path)
        return run_site(self.act3, main, shortcut)

    def _shortcut(self, x: Tensor) -> Branch:
        if self.downsample is None:
            return Branch(x)
        *pooling, conv, norm = self.downsample
        for layer in pooling:
            x = layer(x)
        return convolve(conv, norm, x)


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
