"""mmcv's ConvModule, with its norm fused into our activation."""

from mmcv.cnn import ConvModule
from torch import Tensor, nn

from ...ops.branches import convolve
from ..base import run_site


class SitedConvModule(ConvModule):
    """Hands its convolution and norm to the activation, where that is ours."""

    def forward(self, x: Tensor, activate: bool = True, norm: bool = True) -> Tensor:
        if not (norm and self.efficient_conv_bn_eval_forward is None):
            return super().forward(x, activate, norm)
        branch = convolve(
            self.conv, self.norm, self.padding_layer(x) if self.with_explicit_padding else x
        )
        if not (activate and self.with_activation):
            return branch.evaluate()
        return run_site(self.activate, branch)


def hand_over_norm(module: nn.Module) -> bool:
    """Make a ConvModule a SitedConvModule. Returns False for any other, a subclass included."""
    if type(module) is ConvModule and module.order == ("conv", "norm", "act"):
        # The stock blocks take no other class for their parts.
        module.__class__ = SitedConvModule
    return type(module) is SitedConvModule
