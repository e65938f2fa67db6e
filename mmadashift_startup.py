"""Python imports this at start-up, through mmadashift.pth. It only waits for other imports.

A stock script imports mmcv's operators, and reads a config's bases, before `custom_imports`.
So mmadashift is imported in two cases that would otherwise be errors: a base that begins with
`mmadashift::`, and an mmcv without compiled operators. Other programs are left as they are.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

PREFIX = "mmadashift::"
Callback = Callable[[ModuleType], None]


class _ImportWatcher:
    def __init__(self) -> None:
        self.waiting: dict[str, list[Callback]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later_finders)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_notify(module: ModuleType) -> None:
            execute(module)
            for callback in self.waiting.pop(module.__name__, []):
                callback(module)

        spec.loader.exec_module = execute_and_notify  # type: ignore[method-assign]
        return spec


_watcher = _ImportWatcher()
sys.meta_path.insert(0, _watcher)


def after_import(name: str, callback: Callback) -> None:
    """Call `callback(module)` once the module is imported, or now if it already is."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        _watcher.waiting.setdefault(name, []).append(callback)


def _accept_prefix(config_module: ModuleType) -> None:
    """mmengine's own table of prefixes would also make ours the scope of all that it brings."""
    stock = config_module.Config._get_cfg_path

    def locate(base: str, filename: str) -> tuple[str, str | None]:
        if not base.startswith(PREFIX):
            return stock(base, filename)
        shipped = import_module("mmadashift.shipped")
        return str(shipped.shipped_config(base.removeprefix(PREFIX))), None

    config_module.Config._get_cfg_path = staticmethod(locate)


def _complete_mmcv_lite(mmcv: ModuleType) -> None:
    if PathFinder.find_spec("mmcv._ext", mmcv.__path__) is None:
        import_module("mmadashift")


after_import("mmengine.config.config", _accept_prefix)
after_import("mmcv", _complete_mmcv_lite)
