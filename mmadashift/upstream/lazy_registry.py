"""Registry entries that import their class on look-up (mmengine 0.10).

mmengine can only register a class that is already imported. Ours subclass three libraries that
take seconds to import, and most programs use one of them or none.
"""

import pkgutil
from typing import Any


class _LazyEntries(dict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        entry = super().__getitem__(name)
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry


def register_lazily(registry: Any, name: str, location: str) -> None:
    """Register the class at `location`, written `package.module:Class`.

    Users may have a Mish or a PWLU of their own. Theirs wins, registered earlier or later.
    """
    if not isinstance(registry.module_dict, _LazyEntries):
        registry._module_dict = _LazyEntries(registry.module_dict)
        _let_later_types_win(registry)
    registry.module_dict.setdefault(name, location)


def _let_later_types_win(registry: Any) -> None:
    register = registry._register_module

    def register_over_lazy(module: Any, module_name: Any = None, force: bool = False) -> None:
        names = module_name or getattr(module, "__name__", [])
        for name in [names] if isinstance(names, str) else names:
            if isinstance(registry.module_dict.get(name), str):
                del registry.module_dict[name]
        register(module, module_name, force)

    registry._register_module = register_over_lazy
