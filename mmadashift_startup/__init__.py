"""The two things that a stock script needs before it reaches a config's `custom_imports`.

Python runs `install` at start-up, through mmadashift.pth, so this package reaches every program
in the environment. It must stay this small, and it imports nothing of mmadashift.
"""

from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType

from .imports import after_import

PREFIX = "mmadashift::"


@cache
def install(config_finder: str) -> None:
    """`config_finder` names, as `module:function`, what finds a config after the prefix."""
    after_import("mmcv", _supply_missing_operators)
    after_import("mmengine.config.config", lambda module: _accept_prefix(module, config_finder))


def _supply_missing_operators(mmcv: ModuleType) -> None:
    if PathFinder.find_spec("mmcv._ext", mmcv.__path__) is None:
        import_module(".mmcv_ops", __name__).apply(mmcv)


def _accept_prefix(config_module: ModuleType, config_finder: str) -> None:
    """Every other base goes to mmengine (0.10) as it is.

    An entry in its table of prefixes would make ours the scope of all that the base brings.
    """
    from pkgutil import resolve_name

    stock = config_module.Config._get_cfg_path

    def locate(base: str, filename: str) -> tuple[str, str | None]:
        if not base.startswith(PREFIX):
            return stock(base, filename)
        return str(resolve_name(config_finder)(base.removeprefix(PREFIX))), None

    config_module.Config._get_cfg_path = staticmethod(locate)
