"""Gives each activation in an mmcv ConvModule the width of the map that it will see."""

import inspect
from typing import Any, NoReturn
from weakref import WeakSet

from mmcv.cnn import ConvModule
from mmengine.model import BaseModel
from torch import nn

from ..activations.act_cfg import build_activation
from ..activations.adashift import AdaShift
from ..activations.base import Activation
from ..activations.swap.any_model import watch_loading
from ..activations.swap.conv_modules import fuse_norm
from ..activations.swap.curves import Curve, curve_of
from ..activations.swap.matching import Matcher
from ..activations.swap.placing import Placed
from ..errors import InputError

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
    sized = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, ConvModule) and isinstance(getattr(module, "activate", 0), Unsized)
    }
    for module in sized.values():
        module.activate = _layer_for(module)
        fuse_norm(module)
    if stock := sized and _stock_curve(model):
        placed = []
        for name, module in sized.items():
            layer = module.activate
            if isinstance(layer, AdaShift):
                stock.make_room_in(layer)
            # Without parameters, a layer's weights of format 2 look like stock ones.
            if list(layer.parameters()):
                placed.append(Placed(layer, stock, f"{name}.conv.weight"))
        watch_loading(model, placed, Matcher(model))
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


def _stock_curve(model: nn.Module) -> Curve | None:
    """A backbone's default activation. Configs so often change a head's that it tells nothing."""
    option = inspect.signature(type(model).__init__).parameters.get("act_cfg")
    if ".backbones" not in type(model).__module__ or not (
        option and isinstance(option.default, dict)
    ):
        return None
    return curve_of(build_activation(option.default))


def _layer_for(module: Any) -> Activation:
    is_after_conv = module.order.index("act") > module.order.index("conv")
    channels = module.out_channels if is_after_conv else module.in_channels
    layer = module.activate.kind(channels=channels, **module.activate.options)
    if layer.needs_shortcut or layer.needs_conv:
        raise InputError(
            f"{type(layer).__name__} needs more than the map that a ConvModule gives it. "
            "It fits our backbones alone."
        )
    layer.records_itself = True
    weight = module.conv.weight
    layer.to(weight.device, weight.dtype).train(module.training)
    # A stage may have been frozen while it was built.
    return (
        layer if any(p.requires_grad for p in module.parameters()) else layer.requires_grad_(False)
    )
