"""Resolves `mmdet::` config bases with importlib (mmengine 0.10).

mmengine uses pkg_resources for this, which current setuptools no longer ships.
"""

from importlib.util import find_spec
from pathlib import Path
from types import ModuleType


def apply(config_module: ModuleType) -> None:
    vars(config_module).update(is_installed=_is_installed, get_installed_path=_installed_path)


def _module_name(package: str) -> str:
    from mmengine.config.utils import MODULE2PACKAGE

    return next((module for module, name in MODULE2PACKAGE.items() if name == package), package)


def _is_installed(package: str) -> bool:
    return find_spec(_module_name(package)) is not None


def _installed_path(package: str) -> str:
    spec = find_spec(_module_name(package))
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{package} is not installed")
    return str(Path(spec.origin).parent)
