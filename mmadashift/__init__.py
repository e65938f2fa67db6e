"""AdaShift and fractional activations, and backbones that take them, for OpenMMLab.

Importing this package registers its components and loads no other library: each one is imported
on first use. `mmadashift doctor` therefore runs in a broken environment too.
"""

import pkgutil
from typing import Any

from . import registration, upstream
from .version import __version__ as __version__

_EXPORTS = {name: location for name, (_, location) in registration.COMPONENTS.items()} | {
    "Activation": "mmadashift.activations.base:Activation",
    "Shift": "mmadashift.activations.shifts:Shift",
    "size_activations": "mmadashift.backbones.sizing:size_activations",
    "swap_activations": "mmadashift.activations.swap.any_model:swap_activations",
}
__all__ = list(_EXPORTS)

upstream.install()
registration.install()


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_EXPORTS[name])
