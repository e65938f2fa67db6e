"""Registry entries that import their class on look-up (mmengine 0.10).

mmengine can only register a class that is already imported. Ours subclass three libraries that
take seconds to import, and most programs use one of them or none.
"""

import pkgutil
from typing import Any


class _LazyEntries(dict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        entry = super().__getitem__(name)
        if isinstance(entry, str):
            entry = self[name] = pkgutil.resolve_name(entry)
        return entry


def register_lazily(registry: Any, name: str, location: str) -> None:
    """Register the class at `location`, written `package.module:Class`."""
    if name in registry.module_dict:
        raise KeyError(f"{name} is already registered in {registry.name}")
    registry._module_dict = _LazyEntries({**registry.module_dict, name: location})
