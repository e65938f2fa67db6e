"""Lets a config name our activations without `channels` (mmcv 2.1, mmengine 0.10).

ConvModule tells its activation no width. So the model registries build a placeholder there, and
fill it in the first module that they build around it: before any optimiser, wrapper or checkpoint.
"""

import inspect
import sys
from types import ModuleType
from typing import Any


def apply(registries: ModuleType) -> None:
    stock = registries.MODELS.build_func

    def build(cfg: Any, registry: Any, default_args: Any = None) -> Any:
        options = {**(default_args or {}), **cfg} if isinstance(cfg, dict) else {}
        if "channels" not in options and (placeholder := _placeholder_for(options, registry)):
            return placeholder
        built = stock(cfg, registry, default_args)
        if sizing := sys.modules.get("mmadashift.backbones.sizing"):
            sizing.size_after_build(built)
        return built

    # Registries made later take their parent's function.
    pending = [registries.MODELS]
    for registry in pending:
        pending += registry.children.values()
        if registry.build_func is stock:
            registry.build_func = build


def _placeholder_for(options: dict[str, Any], registry: Any) -> Any:
    kind, scope = options.pop("type", None), options.pop("_scope_", None)
    if isinstance(kind, str):
        with registry.switch_scope_and_registry(scope) as scoped:
            kind = scoped.get(kind)
    # Looking one of our layers up has imported their base.
    base = sys.modules.get("mmadashift.activations.base")
    if not (base and isinstance(kind, type) and issubclass(kind, base.Activation)):
        return None
    width = inspect.signature(kind).parameters.get("channels")
    if width is None or width.default is not width.empty:
        return None
    from ..backbones.sizing import Unsized

    return Unsized(kind, options)
