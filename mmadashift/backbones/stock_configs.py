"""Between the config of a stock backbone and that of ours, with the same layers and keys."""

import inspect
from collections.abc import Mapping
from typing import Any

from mmengine.config import ConfigDict
from mmengine.registry import MODELS

from ..errors import InputError
from .sited import SitedBackbone

_RESNETS = dict(
    ResNet=dict(),
    ResNetV1c=dict(deep_stem=True),
    ResNetV1d=dict(deep_stem=True, avg_down=True),
)
# By library and class: our type, and the options that the class stands for.
_COUNTERPARTS = {
    **{
        (library, name): ("AdaShiftResNet", implied)
        for library in ("mmdet", "mmseg", "mmpretrain")
        for name, implied in _RESNETS.items()
    },
    ("mmpretrain", "ResNet_CIFAR"): ("AdaShiftResNetCIFAR", {}),
    ("mmpretrain", "ConvNeXt"): ("AdaShiftConvNeXt", {}),
    ("mmpretrain", "MobileNetV2"): ("AdaShiftMobileNetV2", {}),
    ("mmpretrain", "ShuffleNetV2"): ("AdaShiftShuffleNetV2", {}),
}
# Where the libraries' defaults differ from ours.
_CARRIED_DEFAULTS = ("out_indices", "norm_eval", "zero_init_residual")


def backbone_class(model: Mapping[str, Any]) -> Any:
    backbone = model.get("backbone")
    if not isinstance(backbone, dict):
        raise InputError("The config has no model.backbone to put an activation in.")
    with MODELS.switch_scope_and_registry(backbone.get("_scope_", model.get("_scope_"))) as scoped:
        kind = (
            scoped.get(backbone["type"]) if isinstance(backbone["type"], str) else backbone["type"]
        )
    if kind is None:
        raise InputError(f"No backbone named {backbone['type']!r} is registered.")
    return kind


def has_our_backbone(model: Mapping[str, Any]) -> bool:
    kind = backbone_class(model)
    return isinstance(kind, type) and issubclass(kind, SitedBackbone)


def counterpart(model: ConfigDict) -> dict[str, Any] | None:
    """The config of our backbone for the model's stock one, if we have one with its options."""
    stock = backbone_class(model)
    library, name = _origin(stock)
    is_other_cifar = name == "ResNet_CIFAR" and model.backbone.get("depth") != 18
    if (library, name) not in _COUNTERPARTS or is_other_cifar:
        return None
    our_type, implied = _COUNTERPARTS[library, name]
    defaults, accepted = _defaults(stock), _defaults(MODELS.get(our_type))
    options = {
        key: value for key, value in model.backbone.items() if key not in ("type", "_scope_")
    }

    # The older way to name starting weights.
    if source := options.pop("pretrained", None) or model.get("pretrained"):
        options["init_cfg"] = dict(type="Pretrained", checkpoint=source)
    if not options.get("dcn"):
        options.pop("stage_with_dcn", None)
    if any(value for key, value in options.items() if key not in accepted):
        return None
    if not options.get("linear_pw_conv", True):
        return None
    options = {key: value for key, value in options.items() if key in accepted}
    if our_type.startswith("AdaShiftResNet"):
        carried = {key: defaults[key] for key in _CARRIED_DEFAULTS}
        if defaults["stem_channels"] is None:
            carried["stem_channels"] = options.get("base_channels", 64)
        options = carried | {key: value for key, value in options.items() if value is not None}
    return dict(type=our_type, **(options | implied))


def stock_counterpart(model: ConfigDict, library: str) -> dict[str, Any]:
    """The config of the library's own backbone for the model's, or else of the one ours extends."""
    ours = backbone_class(model)
    stock: Any = next(kind for kind in ours.__mro__ if _origin(kind)[0] == "mmpretrain")
    options = {key: value for key, value in model.backbone.items() if key != "type"}
    if stock.__name__ == "ResNet" and options["depth"] not in ours.arch_settings:
        # No library has CIFAR's bottleneck ResNets.
        return dict(model.backbone, act_cfg="stock")
    if stock.__name__ == "ResNet":
        defaults, depth = _defaults(ours), options["depth"]
        block, blocks = ours.arch_settings[depth]
        stages = options.get("num_stages", defaults["num_stages"])
        options = (
            dict(
                out_indices=tuple(range(stages)),
                norm_eval=False,
                stem_channels=defaults["stem_channels"],
            )
            | options
        )
        name = "ResNet_CIFAR" if "CIFAR" in ours.__name__ else "ResNet"
        stock = MODELS.get(f"{library}.{name}")
        # Ours has more depths.
        blocks_by_name = {kind.__name__: kind for kind, _ in stock.arch_settings.values()}
        stock = type(
            name, (stock,), dict(arch_settings={depth: (blocks_by_name[block.__name__], blocks)})
        )
    accepted = _defaults(stock).keys() - {"act_cfg"}
    return dict(type=stock, **{key: value for key, value in options.items() if key in accepted})


def _origin(kind: type) -> tuple[str, str]:
    return kind.__module__.partition(".")[0], kind.__name__


def _defaults(kind: type) -> dict[str, Any]:
    """The options of a class and of its bases, each with the default that holds."""
    return {
        name: parameter.default
        for owner in reversed(kind.__mro__)
        for name, parameter in inspect.signature(owner.__init__).parameters.items()  # type: ignore[misc]
    }
