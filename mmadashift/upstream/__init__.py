"""Adjustments to OpenMMLab packages, one file each, applied when that package is imported.

They hold for the whole process, so each is for stock code that no subclass of ours can reach.
"""

import mmadashift_startup
from mmadashift_startup.imports import after_import

from . import (
    activation_widths,
    inferencer_scopes,
    log_relay,
    package_paths,
    safe_unpickling,
    transformers5,
)


def install() -> None:
    # As mmadashift.pth does, where Python has not read that file.
    mmadashift_startup.install("mmadashift.shipped:shipped_config")
    after_import("mmengine.config.config", package_paths.apply)
    after_import("mmengine.logging", log_relay.apply)
    after_import("mmengine.registry", activation_widths.apply)
    for module in inferencer_scopes.INFERENCERS:
        after_import(module, inferencer_scopes.apply)
    after_import("mmengine.runner.checkpoint", safe_unpickling.apply)
    after_import("mmpretrain.utils.dependency", transformers5.apply)
