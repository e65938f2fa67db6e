"""ConvNeXt with a choice of activation in each block."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from mmpretrain.models.backbones import ConvNeXt
from torch import Tensor, nn

from ..activations.act_cfg import ActConfig, layers_by_site
from ..activations.record import Weights
from ..activations.sites.site import MatchOptions, Site
from ..errors import InputError
from ..signatures import require_known_options
from .sited import SitedBackbone

_TIMM_BLOCK_PARTS = {
    "conv_dw": "depthwise_conv",
    "mlp.fc1": "pointwise_conv1",
    "mlp.fc2": "pointwise_conv2",
}


class OnLastAxis(nn.Module):
    """Shows a layer the block's (N, H, W, C) tensor as a channels-last map, without a copy."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        if type(self.layer) is nn.GELU:
            # Torch would pick another kernel, whose results differ from stock in the last bit.
            return self.layer(x)
        return self.layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class AdaShiftConvNeXt(SitedBackbone, ConvNeXt):
    """mmpretrain's ConvNeXt, whose stock activation is GELU. Its one site per block is act1.

    Args:
        arch: "tiny", "small", "base", "large", or anything else that the stock class takes.
        stock_stages: This many stages keep GELU.
        strength, match: As for AdaShiftResNet.
        **kwargs: The other options of mmpretrain's ConvNeXt. Detection and segmentation need
            out_indices=(0, 1, 2, 3) and gap_before_final_norm=False.
    """

    stock_activation = nn.GELU
    default_init_cfg = (
        dict(type="TruncNormal", layer=["Conv2d", "Linear"], std=0.02, bias=0.0),
        dict(type="Constant", layer="LayerNorm", val=1.0, bias=0.0),
    )

    def __init__(
        self,
        arch: str | dict[str, Sequence[int]] = "tiny",
        act_cfg: ActConfig = "adashift-x",
        *,
        stock_stages: int = -1,
        strength: float | None = None,
        match: bool = True,
        out_indices: int | Sequence[int] = -1,
        init_cfg: dict[str, Any] | list[dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        require_known_options(kwargs, type(self))
        if isinstance(arch, str) and arch not in self.arch_settings:
            raise InputError(f"arch must be one of {', '.join(self.arch_settings)}, got {arch!r}")
        if not kwargs.get("linear_pw_conv", True):
            raise InputError("AdaShiftConvNeXt needs linear_pw_conv=True, which all weights use.")
        layers = layers_by_site(act_cfg, ("act1",), is_resnet=False, is_bottleneck=False)
        indices = [out_indices] if isinstance(out_indices, int) else list(out_indices)
        super().__init__(arch=arch, out_indices=indices, init_cfg=init_cfg, **kwargs)
        for stage in self.stages:
            for block in stage:
                block.act = OnLastAxis(block.act)
        self.place_activations(layers, stock_stages, MatchOptions(strength, match))

    def sites(self) -> Iterator[Site]:
        for stage, blocks in enumerate(self.stages):
            for index, block in enumerate(blocks):
                path = f"stages.{stage}.{index}.act.layer"
                yield self.site(stage + 1, "act1", path, block.pointwise_conv1, block.norm)

    def rename_weights(self, weights: Weights) -> Weights:
        """Accept timm's names."""
        if "stem.0.weight" not in weights:
            return weights
        rules = {
            r"^stem\.": "downsample_layers.0.",
            r"^stages\.(\d+)\.downsample\.": r"downsample_layers.\1.",
            r"^head\.norm\.": f"norm{self.num_stages - 1}.",
            r"\.blocks\.": ".",
            **{re.escape(timm): ours for timm, ours in _TIMM_BLOCK_PARTS.items()},
        }
        for pattern, replacement in rules.items():
            weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
        return weights
