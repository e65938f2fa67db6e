"""ResNet with a choice of activation at each site."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmpretrain.models.backbones import ResNet
from torch import Tensor, nn

from ..activations.act_cfg import ActConfig, layers_by_site, named_scheme
from ..activations.base import run_site
from ..activations.record import Weights
from ..activations.sites.site import MatchOptions, Site
from ..errors import InputError
from ..ops.branches import convolve
from ..signatures import require_known_options
from .resnet_blocks import BasicBlock, Bottleneck
from .sited import SitedBackbone

SITES = ("stem", "act1", "act2", "act3")
KAIMING_INIT = dict(type="Kaiming", layer="Conv2d")
UNIT_NORM_INIT = dict(type="Constant", layer=["_BatchNorm", "GroupNorm"], val=1)

_ARCHITECTURES: dict[int, tuple[type[nn.Module], tuple[int, ...]]] = {
    14: (Bottleneck, (1, 1, 1, 1)),
    18: (BasicBlock, (2, 2, 2, 2)),
    26: (Bottleneck, (2, 2, 2, 2)),
    34: (BasicBlock, (3, 4, 6, 3)),
    50: (Bottleneck, (3, 4, 6, 3)),
    101: (Bottleneck, (3, 4, 23, 3)),
    152: (Bottleneck, (3, 8, 36, 3)),
}


class AdaShiftResNet(SitedBackbone, ResNet):
    """mmpretrain's ResNet for detection, segmentation and classification.

    Args:
        depth: 14, 26, 50, 101 or 152 (bottleneck blocks); 18 or 34 (basic blocks).
        act_cfg: A scheme name, one layer's config, or a config for each of the sites stem,
            act1, act2 and act3. Sites left out keep ReLU.
        stock_stages: The stem and this many stages keep ReLU; -1 for none.
        strength: How sharp a gate is made for ReLU weights; the default keeps the outputs.
        match: False leaves the gates as in the paper, whatever the weights were trained with.
        out_indices: The stages to return; all by default.
        contract_dilation: Halve the dilation in the first block of a stage, as mmseg does.
        zero_init_residual: Start the last norm of each block at gain 0. By default only
            adashift-hyb does.
        init_cfg: Kaiming by default. A Pretrained checkpoint is checked against the activations.
        **kwargs: The other options of mmpretrain's ResNet.
    """

    arch_settings = _ARCHITECTURES
    stock_activation = nn.ReLU

    def __init__(
        self,
        depth: int,
        act_cfg: ActConfig = "adashift-b",
        *,
        stock_stages: int = -1,
        strength: float | None = None,
        match: bool = True,
        frozen_stages: int = -1,
        num_stages: int = 4,
        out_indices: Sequence[int] | None = None,
        contract_dilation: bool = False,
        zero_init_residual: bool | None = None,
        init_cfg: dict[str, Any] | list[dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        require_known_options(kwargs, type(self))
        if depth not in self.arch_settings:
            raise InputError(f"depth must be one of {list(self.arch_settings)}, got {depth!r}")
        if not -1 <= frozen_stages <= num_stages:
            raise InputError(
                f"frozen_stages must lie between -1 and {num_stages}, got {frozen_stages}"
            )
        is_bottleneck = self.arch_settings[depth][0] is Bottleneck
        layers = layers_by_site(act_cfg, SITES, is_resnet=True, is_bottleneck=is_bottleneck)
        per_site = act_cfg if isinstance(act_cfg, Mapping) else {}
        if not is_bottleneck and "act2" in per_site and "act3" not in per_site:
            raise InputError(f"ResNet-{depth} has no act2. The site after the sum is act3.")
        scheme = named_scheme(act_cfg)
        if zero_init_residual is None:
            zero_init_residual = scheme is not None and scheme.zero_init_residual

        super().__init__(
            depth,
            num_stages=num_stages,
            out_indices=tuple(range(num_stages) if out_indices is None else out_indices),
            frozen_stages=frozen_stages,
            zero_init_residual=zero_init_residual,
            init_cfg=init_cfg,
            **kwargs,
        )
        conv_init = (scheme and scheme.resnet_conv_init) or {}
        self.default_init_cfg = ({**KAIMING_INIT, **conv_init}, UNIT_NORM_INIT)
        if not self.deep_stem:
            del self.relu
        self.place_activations(layers, stock_stages, MatchOptions(strength, match))
        if contract_dilation:
            self._contract_dilation()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        for path, conv, norm in self._stem_steps():
            x = run_site(self.get_submodule(path), convolve(conv, norm, x))
        x = self.maxpool(x)
        outputs = []
        for index, stage in enumerate(self._stages()):
            x = stage(x)
            if index in self.out_indices:
                outputs.append(x)
        return tuple(outputs)

    def sites(self) -> Iterator[Site]:
        for path, conv, norm in self._stem_steps():
            yield self.site(0, "stem", path, conv, norm)
        for stage, name in enumerate(self.res_layers, start=1):
            for index, block in enumerate(getattr(self, name)):
                path = f"{name}.{index}"
                for role, steps in block.site_layers().items():
                    site = self.site(stage, role, f"{path}.{role}", *steps)
                    site.has_shortcut = role == "act3"
                    if site.has_shortcut and block.downsample is not None:
                        site.norms += (f"{path}.downsample.{len(block.downsample) - 1}",)
                    yield site
                # By now act3 has been placed.
                if block.downsample is not None and block.activates_before_sum:
                    yield self.site(stage, "act3", f"{path}.act_res", *block.downsample[-2:])

    def rename_weights(self, weights: Weights) -> Weights:
        """Accept mmdet's and mmseg's names, which differ under deep_stem and avg_down."""
        prefixes = {}
        if self.deep_stem:
            for index, step in enumerate(self.stem):
                # They number convolution, norm and ReLU in one sequence.
                prefixes[f"stem.{3 * index}"] = f"stem.{index}.conv"
                prefixes[f"stem.{3 * index + 1}"] = f"stem.{index}.{step.norm_name}"
        for name, stride in zip(self.res_layers, self.strides, strict=True):
            shortcut = f"{name}.0.downsample"
            # At stride 1 they keep a pooling layer that does nothing; mmpretrain has none.
            if self.avg_down and stride == 1 and f"{shortcut}.2.weight" in weights:
                prefixes |= {f"{shortcut}.1": f"{shortcut}.0", f"{shortcut}.2": f"{shortcut}.1"}
        renamed = {}
        for key, value in weights.items():
            owner, dot, name = key.rpartition(".")
            renamed[prefixes.get(owner, owner) + dot + name] = value
        return renamed

    def _stages(self) -> list[Any]:
        return [getattr(self, name) for name in self.res_layers]

    def _stem_steps(self) -> list[tuple[str, nn.Conv2d, nn.Module]]:
        """Each activation's path, with the convolution and the norm before it."""
        if self.deep_stem:
            return [
                (f"stem.{i}.activate", step.conv, step.norm) for i, step in enumerate(self.stem)
            ]
        return [("act1", self.conv1, self.norm1)]

    def _contract_dilation(self) -> None:
        for stage, dilation in zip(self._stages(), self.dilations, strict=True):
            if dilation > 1:
                conv = stage[0].conv2 if self.block is Bottleneck else stage[0].conv1
                conv.dilation = conv.padding = (dilation // 2, dilation // 2)
