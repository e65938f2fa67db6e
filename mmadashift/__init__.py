"""AdaShift activations and backbones for OpenMMLab.

Importing this package registers its components and loads no other library: each one is imported
on first use. `mmadashift doctor` therefore runs in a broken environment too.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from . import registration, upstream

if TYPE_CHECKING:
    from .activations import AdaShiftB
    from .backbones import AdaShiftResNet
    from .datasets.kitti_materials import KITTIMaterialsDataset

__version__ = "0.1.0"
__all__ = ["AdaShiftB", "AdaShiftResNet", "KITTIMaterialsDataset"]

upstream.install()
registration.install()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(registration.location_of(name))
