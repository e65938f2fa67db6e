"""Gives each activation in an mmcv ConvModule the width of the map that it will see."""

import inspect
from typing import Any, NoReturn
from weakref import WeakSet

from mmcv.cnn import ConvModule
from mmengine.model import BaseModel
from torch import nn

from ..activations.act_cfg import build_activation
from ..activations.base import Activation
from ..activations.sites.curves import Curve, curve_of
from ..activations.sites.installing import build_layer, install
from ..activations.sites.probes import image_probes
from ..activations.sites.site import MatchOptions, Site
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
    places = {
        f"{name}.activate".lstrip("."): _layer_for(model, name)
        for name, module in model.named_modules()
        if isinstance(module, ConvModule) and isinstance(getattr(module, "activate", 0), Unsized)
    }
    if places:
        is_backbone = ".backbones" in type(model).__module__
        install(model, places, MatchOptions(), next(image_probes(model)) if is_backbone else None)
    return model


def size_after_build(built: Any) -> None:
    """Size what a registry has built. A whole model may keep no placeholder."""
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


def _layer_for(model: nn.Module, name: str) -> nn.Module:
    module: Any = model.get_submodule(name)
    prefix, before = f"{name}.".lstrip("."), module.order[: module.order.index("act")]
    weight = next(key for key, _ in module.conv.named_parameters() if "weight" in key)
    site = Site(
        f"{prefix}activate",
        module.out_channels if "conv" in before else module.in_channels,
        _default_curve(model, name),
        f"{prefix}conv.{weight}",
        (prefix + module.norm_name,) if module.with_norm and before[-1:] == ("norm",) else (),
    )
    layer = build_layer(model, site, dict(module.activate.options, type=module.activate.kind))
    # Without parameters, a layer's weights of format 2 look like stock ones.
    if not list(layer.parameters()):
        site.stock = None
    # A stage may have been frozen while it was built.
    learns = any(p.requires_grad for p in module.parameters())
    return layer.train(module.training).requires_grad_(learns)


def _default_curve(model: nn.Module, name: str) -> Curve | None:
    """The default `act_cfg` of the outermost class that has one, from the model down to a part."""
    steps = name.split(".")
    for part in (model.get_submodule(".".join(steps[:depth])) for depth in range(len(steps) + 1)):
        for kind in type(part).__mro__:
            if option := inspect.signature(kind.__init__).parameters.get("act_cfg"):  # type: ignore[misc]
                is_given = isinstance(option.default, dict)
                return curve_of(build_activation(option.default)) if is_given else None
    return None
