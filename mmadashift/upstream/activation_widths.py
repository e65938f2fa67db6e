"""Lets a config name our activations without `channels` (mmcv 2.1, mmengine 0.10).

ConvModule tells its activation no width. So the model registries build a placeholder there, and
fill it in the first module that they build around it: before any optimiser, wrapper or checkpoint.
"""

import sys
from types import ModuleType
from typing import Any


def apply(registries: ModuleType) -> None:
    stock = registries.MODELS.build_func

    def build(cfg: Any, registry: Any, default_args: Any = None) -> Any:
        built = None
        if isinstance(cfg, dict) and "channels" not in {**(default_args or {}), **cfg}:
            built = _placeholder_for({**(default_args or {}), **cfg}, registry)
        if built is not None:
            return built
        built = stock(cfg, registry, default_args)
        if sizing := sys.modules.get("mmadashift.activations.sizing"):
            sizing.size_after_build(built)
        return built

    # Registries made later take their parent's function.
    pending = [registries.MODELS]
    for registry in pending:
        pending += registry.children.values()
        if registry.build_func is stock:
            registry.build_func = build


def _placeholder_for(cfg: dict[str, Any], registry: Any) -> Any:
    kind = cfg.pop("type", None)
    if isinstance(kind, str):
        with registry.switch_scope_and_registry(cfg.pop("_scope_", None)) as scoped:
            kind = scoped.get(kind)
    base = sys.modules.get("mmadashift.activations.base")
    if not (base and isinstance(kind, type) and issubclass(kind, base.Activation)):
        return None
    from ..activations.sizing import Unsized

    return Unsized(kind, cfg)
