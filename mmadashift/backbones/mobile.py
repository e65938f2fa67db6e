"""MobileNetV2 and ShuffleNetV2 with a choice of activation at each site."""

from collections.abc import Iterator
from typing import Any

from mmpretrain.models.backbones import MobileNetV2, ShuffleNetV2
from torch import nn

from ..activations.act_cfg import ActConfig, layers_by_site
from ..activations.sites.conv_modules import hand_over_norm
from ..activations.sites.site import MatchOptions, Site
from ..signatures import require_known_options
from .resnet import KAIMING_INIT, UNIT_NORM_INIT
from .sited import SitedBackbone

SITES = ("stem", "act1", "act2", "final")


class _ConvModuleBackbone(SitedBackbone):
    def __init__(
        self,
        widen_factor: float = 1.0,
        act_cfg: ActConfig = "adashift-ma",
        *,
        stock_stages: int = -1,
        strength: float | None = None,
        match: bool = True,
        init_cfg: dict[str, Any] | list[dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        require_known_options(kwargs, type(self))
        layers = layers_by_site(act_cfg, SITES, is_resnet=False, is_bottleneck=False)
        super().__init__(widen_factor=widen_factor, init_cfg=init_cfg, **kwargs)
        # Those without an activation too, so that their norms take a single value.
        for module in self.modules():
            hand_over_norm(module)
        self.place_activations(layers, stock_stages, MatchOptions(strength, match))
        self._freeze_stages()

    def _site(self, stage: int, role: str, path: str) -> Site:
        module: Any = self.get_submodule(path)
        return self.site(stage, role, f"{path}.activate", module.conv, module.norm)


class AdaShiftMobileNetV2(_ConvModuleBackbone, MobileNetV2):
    """mmpretrain's MobileNetV2, whose stock activation is ReLU6.

    The sites are stem, act1 (after a block's expansion), act2 (after its depthwise convolution)
    and final (after the last convolution, which counts as stage 8).
    """

    stock_activation = nn.ReLU6
    default_init_cfg = (KAIMING_INIT, UNIT_NORM_INIT)

    def sites(self) -> Iterator[Site]:
        yield self._site(0, "stem", "conv1")
        for stage, name in enumerate(self.layers[:-1], start=1):
            for index, block in enumerate(getattr(self, name)):
                # A block that does not expand starts with its depthwise convolution.
                roles = ("act1", "act2")[3 - len(block.conv) :]
                for position, role in enumerate(roles):
                    yield self._site(stage, role, f"{name}.{index}.conv.{position}")
        yield self._site(len(self.layers), "final", "conv2")


class AdaShiftShuffleNetV2(_ConvModuleBackbone, ShuffleNetV2):
    """mmpretrain's ShuffleNetV2.

    The sites are stem, act1 (before a block's depthwise convolution), act2 (at the end of each
    branch) and final (after the last convolution, which counts as stage 4).
    """

    stock_activation = nn.ReLU
    # The stock init_weights sets every value by itself.
    default_init_cfg = ()

    def sites(self) -> Iterator[Site]:
        yield self._site(0, "stem", "conv1")
        *stages, _ = self.layers
        for stage, blocks in enumerate(stages):
            for index, block in enumerate(blocks):
                path = f"layers.{stage}.{index}"
                if block.stride > 1:
                    yield self._site(stage + 1, "act2", f"{path}.branch1.1")
                yield self._site(stage + 1, "act1", f"{path}.branch2.0")
                yield self._site(stage + 1, "act2", f"{path}.branch2.2")
        yield self._site(len(stages) + 1, "final", f"layers.{len(stages)}")
