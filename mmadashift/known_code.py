"""Tells the code whose behaviour we know from a user's own."""

from typing import Any

_KNOWN_PACKAGES = {"torch", "torchvision", "timm", "mmadashift"}
_KNOWN_PACKAGES |= {"mmcv", "mmengine", "mmdet", "mmseg", "mmpretrain"}


def package_of(code: Any) -> str:
    """The top package that defines a class, a function, a partial one, or an object's class."""
    return (getattr(getattr(code, "func", code), "__module__", None) or "").partition(".")[0]


def is_users_own(code: Any) -> bool:
    return package_of(code) not in _KNOWN_PACKAGES


def inherits(instance: Any, base: type, methods: str) -> bool:
    """Whether each of the methods, named with spaces between them, is still that of `base`."""
    return isinstance(instance, base) and all(
        getattr(type(instance), name) is getattr(base, name)
        and (name not in vars(instance) or package_of(vars(instance)[name]) == "mmadashift")
        for name in methods.split()
    )
