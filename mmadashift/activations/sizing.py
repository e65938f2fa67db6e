"""Gives each activation in an mmcv ConvModule the width of the map that it will see."""

from typing import Any, NoReturn
from weakref import WeakSet

from mmcv.cnn import ConvModule
from mmengine.model import BaseModel
from torch import nn

from ..errors import InputError
from .base import Activation

_placeholders: "WeakSet[Unsized]" = WeakSet()


class Unsized(nn.Module):
    """Stands where a config names a layer without `channels`. It cannot run, save or load."""

    def __init__(self, kind: type[Activation], options: dict[str, Any]) -> None:
        super().__init__()
        self.kind, self.options = kind, options
        _placeholders.add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _placeholders.add(self)

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            f"{self.kind.__name__} does not know its width. Give channels in its config. In a "
            "ConvModule that no registry built, mmadashift.size_activations(model) finds it; "
            "call that before you make the optimiser."
        )

    forward = _save_to_state_dict = _load_from_state_dict = refuse


def size_activations(model: nn.Module) -> nn.Module:
    """Build the layer of each ConvModule whose `act_cfg` gave no `channels`. Returns `model`."""
    for module in list(model.modules()):
        if isinstance(module, ConvModule) and isinstance(getattr(module, "activate", 0), Unsized):
            module.activate = _layer_for(module)
    return model


def size_after_build(built: Any) -> None:
    if not _placeholders or not isinstance(built, nn.Module):
        return
    size_activations(built)
    if isinstance(built, BaseModel):
        for name, module in built.named_modules():
            if isinstance(module, Unsized):
                raise InputError(
                    f"{module.kind.__name__} at {name} is not in a ConvModule, so its width is "
                    "unknown. Give channels in its act_cfg, if that builds one layer for each use "
                    "and all have that width. For a backbone, use --activation."
                )


def _layer_for(module: Any) -> Activation:
    is_after_conv = module.order.index("act") > module.order.index("conv")
    channels = module.out_channels if is_after_conv else module.in_channels
    layer = module.activate.kind(channels=channels, **module.activate.options)
    if layer.needs_shortcut or layer.needs_conv:
        raise InputError(
            f"{type(layer).__name__} needs more than the map that a ConvModule gives it. "
            "It fits our backbones alone."
        )
    weight = module.conv.weight
    layer.to(weight.device, weight.dtype).train(module.training)
    # A stage may have been frozen while it was built.
    return (
        layer if any(p.requires_grad for p in module.parameters()) else layer.requires_grad_(False)
    )
