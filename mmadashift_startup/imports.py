"""Runs a function once a module has been imported, without importing it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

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
