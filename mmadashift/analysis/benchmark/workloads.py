"""What the benchmark runs: one site, or a config's whole model, on random input."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...activations.act_cfg import ActConfig, build_activation, layers_by_site
from ...activations.base import run_site
from ...activations.swap.any_model import swap_activations
from ...backbones.stock_configs import has_our_backbone, stock_counterpart
from ...config.activation import is_swapped
from ...engine.layout import suits_channels_last
from ...errors import InputError
from ...ops.branches import Branch


@dataclass(frozen=True)
class Setting:
    device: torch.device
    dtype: torch.dtype
    memory_format: torch.memory_format

    def random(self, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape).to(self.device, dtype, memory_format=self.memory_format)

    def place(self, module: nn.Module) -> nn.Module:
        is_last = self.memory_format is torch.channels_last
        if is_last and not suits_channels_last(module, self.device.type):
            raise InputError("On a CPU, so narrow a model needs --no-channels-last.")
        return module.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]

    def autocast(self) -> AbstractContextManager[object]:
        is_full = self.dtype == torch.float32
        return nullcontext() if is_full else torch.autocast(self.device.type, self.dtype)


class Workload:
    """A module with its inputs. `call` may be replaced by its compiled form."""

    def __init__(self, module: nn.Module, inputs: list[Tensor], setting: Setting) -> None:
        self.module, self.inputs, self.setting = setting.place(module), inputs, setting
        self.call: Callable[..., Any] = self.module
        # A rate of 0 does an update's work, and keeps the weights in their range.
        self.optimizer = torch.optim.SGD(module.parameters(), lr=0, momentum=0.9)
        self._upstream: list[Tensor] = []
        # For a whole model: the activation that its config chooses.
        self.scheme: ActConfig | None = None

    def swap(self) -> bool:
        """Swap a stock model's backbone as a user would. Returns False if the scheme cannot be."""
        if self.scheme is None:
            return False
        backbone = self.module.get_submodule("backbone")
        try:
            swap_activations(backbone, self.scheme, self.inputs[0][:1], match=False, verbose=False)
        except InputError as error:
            print(f"There is no row for swapped. {error}")
            return False
        self.optimizer = torch.optim.SGD(self.module.parameters(), lr=0, momentum=0.9)
        return True

    def forward(self) -> list[Tensor]:
        with self.setting.autocast():
            return list(_tensors_in(self.call(*self.inputs)))

    def train_step(self) -> None:
        outputs = self.forward()
        self._upstream = self._upstream or [torch.randn_like(y) / y.shape[1] for y in outputs]
        torch.autograd.backward(outputs, self._upstream)
        self.optimizer.step()
        self.optimizer.zero_grad()
        for x in self.inputs:
            x.grad = None

    @torch.no_grad()
    def infer(self) -> None:
        self.forward()


class _Site(nn.Module):
    def __init__(self, layer: nn.Module, channels: int) -> None:
        super().__init__()
        self.norm, self.layer = nn.BatchNorm2d(channels), layer

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        other = None if shortcut is None else Branch(shortcut)
        return run_site(self.layer, Branch(x, self.norm), other)


def site_workload(
    scheme: str, shape: tuple[int, ...], has_shortcut: bool, setting: Setting, *, stock: bool
) -> Workload:
    """BatchNorm, the optional sum, and the layer that the scheme has at such a site of a ResNet."""
    site = "act3" if has_shortcut else "act2"
    layers = layers_by_site(
        "relu" if stock else scheme, [site], is_resnet=True, is_bottleneck=False
    )
    layer = build_activation(layers[site], channels=shape[1], inplace=True)
    if getattr(layer, "needs_conv", False):
        raise InputError(f"{scheme} reads the convolution before this site. Benchmark a config.")
    inputs = [
        setting.random(shape, setting.dtype).requires_grad_() for _ in range(1 + has_shortcut)
    ]
    return Workload(_Site(layer, shape[1]), inputs, setting)


def model_workload(
    cfg: Config, shape: tuple[int, ...], setting: Setting, *, stock: bool
) -> Workload:
    """The model up to its raw outputs, with random weights. `stock` has its library's backbone."""
    config = copy.deepcopy(cfg.model)
    if not has_our_backbone(config):
        raise InputError(f"The benchmark needs one of our backbones, not {config.backbone.type}.")
    if is_swapped(config):
        raise InputError(
            "The benchmark measures the backbone's activation, without --neck-and-head."
        )
    config.backbone.init_cfg = None
    if stock:
        config.backbone = stock_counterpart(config, cfg.default_scope)
    model = revert_sync_batchnorm(MODELS.build(config))
    workload = Workload(model, [setting.random(shape)], setting)
    workload.scheme = cfg.model.backbone.get("act_cfg")
    _calibrate(workload)
    return workload


def _calibrate(workload: Workload) -> None:
    """Set the running statistics, so that frozen norms give values of the usual size."""
    norms = {m: m.momentum for m in workload.module.modules() if isinstance(m, _BatchNorm)}
    for norm in norms:
        norm.train().momentum = 1
    workload.infer()
    for norm, momentum in norms.items():
        norm.momentum = momentum


def _tensors_in(outputs: Any) -> Iterator[Tensor]:
    if isinstance(outputs, Tensor):
        yield outputs
    else:
        for output in outputs:
            yield from _tensors_in(output)
