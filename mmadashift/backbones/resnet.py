"""ResNet with a choice of activation at each site."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from mmpretrain.models.backbones import ResNet
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..checkpoints.reading import Weights
from ..checkpoints.rules import Site
from ..errors import InputError
from .checked import CheckedBackbone
from .resnet_blocks import BasicBlock, Bottleneck, apply_layer
from .schemes import STOCK, ActConfig, build_activation, resolve_scheme


class _Slot(NamedTuple):
    """Where an activation sits. The stem is stage 0."""

    stage: int
    site: str
    path: str
    conv: nn.Conv2d
    norm: nn.Module


class AdaShiftResNet(CheckedBackbone, ResNet):
    """mmpretrain's ResNet for detection, segmentation and classification.

    Args:
        depth: 14, 26, 50, 101 or 152 (bottleneck blocks); 18 or 34 (basic blocks).
        act_cfg: A scheme name, one layer's config, or a config for each of the sites stem,
            act1, act2 and act3. Sites left out keep ReLU.
        stock_stages: The stem and this many stages keep ReLU; -1 for none.
        out_indices: The stages to return; all by default.
        contract_dilation: Halve the dilation in the first block of a stage, as mmseg does.
        zero_init_residual: Start the last norm of each block at gain 0.
        init_cfg: Kaiming by default. A Pretrained checkpoint is checked against the activations.
        **kwargs: The other options of mmpretrain's ResNet.
    """

    arch_settings: ClassVar = {
        14: (Bottleneck, (1, 1, 1, 1)),
        18: (BasicBlock, (2, 2, 2, 2)),
        26: (Bottleneck, (2, 2, 2, 2)),
        34: (BasicBlock, (3, 4, 6, 3)),
        50: (Bottleneck, (3, 4, 6, 3)),
        101: (Bottleneck, (3, 4, 23, 3)),
        152: (Bottleneck, (3, 8, 36, 3)),
    }
    default_init_cfg: ClassVar = [
        dict(type="Kaiming", layer="Conv2d"),
        dict(type="Constant", layer=["_BatchNorm", "GroupNorm"], val=1),
    ]

    def __init__(
        self,
        depth: int,
        act_cfg: ActConfig = "adashift-b",
        *,
        stock_stages: int = -1,
        frozen_stages: int = -1,
        num_stages: int = 4,
        out_indices: Sequence[int] | None = None,
        contract_dilation: bool = False,
        zero_init_residual: bool = False,
        init_cfg: dict[str, Any] | list[dict[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if depth not in self.arch_settings:
            raise InputError(f"depth must be one of {list(self.arch_settings)}, got {depth!r}")
        for name, stages in dict(stock_stages=stock_stages, frozen_stages=frozen_stages).items():
            if not -1 <= stages <= num_stages:
                raise InputError(f"{name} must lie between -1 and {num_stages}, got {stages}")
        scheme = resolve_scheme(act_cfg)
        is_basic = self.arch_settings[depth][0] is BasicBlock
        if (
            is_basic
            and not isinstance(act_cfg, str)
            and "act2" in act_cfg
            and "act3" not in act_cfg
        ):
            raise InputError(f"ResNet-{depth} has no act2. The site after the sum is act3.")

        super().__init__(
            depth,
            num_stages=num_stages,
            out_indices=tuple(range(num_stages) if out_indices is None else out_indices),
            zero_init_residual=zero_init_residual,
            init_cfg=init_cfg,
            **kwargs,
        )
        self.stock_stages = stock_stages
        if not self.deep_stem:
            del self.relu
        for slot in self._slots():
            layer = STOCK if slot.stage <= stock_stages else scheme[slot.site]
            owner, _, name = slot.path.rpartition(".")
            activation = build_activation(layer, slot.conv.out_channels)
            self.get_submodule(owner).add_module(name, activation)
        if contract_dilation:
            self._contract_dilation()
        # Frozen only now, so that the activations freeze with their stages.
        self.frozen_stages = frozen_stages
        self._freeze_stages()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        for conv, norm, activation in self._stem_steps():
            x = activation(apply_layer(norm, conv(x)))
        x = self.maxpool(x)
        outputs = []
        for index, stage in enumerate(self._stages()):
            x = stage(x)
            if index in self.out_indices:
                outputs.append(x)
        return tuple(outputs)

    def activation_sites(self) -> list[Site]:
        return [
            Site(
                name=slot.path,
                stage=slot.stage,
                activation=self.get_submodule(slot.path),
                frozen=slot.stage <= self.frozen_stages,
                frozen_norm=(self.norm_eval and isinstance(slot.norm, _BatchNorm))
                or not any(parameter.requires_grad for parameter in slot.norm.parameters()),
            )
            for slot in self._slots()
        ]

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

    def _stem_steps(self) -> list[tuple[nn.Module, nn.Module, nn.Module]]:
        if self.deep_stem:
            return [(step.conv, step.norm, step.activate) for step in self.stem]
        return [(self.conv1, self.norm1, self.act1)]

    def _slots(self) -> Iterator[_Slot]:
        if self.deep_stem:
            for index, step in enumerate(self.stem):
                yield _Slot(0, "stem", f"stem.{index}.activate", step.conv, step.norm)
        else:
            yield _Slot(0, "stem", "act1", self.conv1, self.norm1)
        for stage, name in enumerate(self.res_layers, start=1):
            for index, block in enumerate(getattr(self, name)):
                for site, (conv, norm) in block.site_layers().items():
                    yield _Slot(stage, site, f"{name}.{index}.{site}", conv, norm)

    def _contract_dilation(self) -> None:
        for stage, dilation in zip(self._stages(), self.dilations, strict=True):
            if dilation > 1:
                conv = stage[0].conv2 if self.block is Bottleneck else stage[0].conv1
                conv.dilation = conv.padding = (dilation // 2, dilation // 2)

    def _freeze_stages(self) -> None:
        super()._freeze_stages()
        if self.frozen_stages >= 0 and not self.deep_stem:
            self.act1.eval().requires_grad_(False)
