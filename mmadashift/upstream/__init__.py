"""Adjustments to OpenMMLab packages, one file each, applied when that package is imported."""

from types import ModuleType

from mmadashift_startup import after_import

from . import (
    activation_widths,
    inferencer_scopes,
    log_relay,
    package_paths,
    safe_unpickling,
    score_file,
    transformers5,
)


def install() -> None:
    after_import("mmcv", _supply_mmcv_ops)
    after_import("mmengine.config.config", package_paths.apply)
    after_import("mmengine.hooks.logger_hook", score_file.apply)
    after_import("mmengine.logging", log_relay.apply)
    after_import("mmengine.registry", activation_widths.apply)
    for module in inferencer_scopes.INFERENCERS:
        after_import(module, inferencer_scopes.apply)
    after_import("mmengine.runner.checkpoint", safe_unpickling.apply)
    after_import("mmpretrain.utils.dependency", transformers5.apply)


def _supply_mmcv_ops(mmcv: ModuleType) -> None:
    from . import mmcv_ops  # Imports torch.

    mmcv_ops.apply(mmcv)
