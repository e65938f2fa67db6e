"""Runs each stock inferencer in its own library's scope (mmdet 3.3, mmseg 1.2, mmpretrain 1.2).

They look types up in whichever scope was set last, so one breaks after another task's has run.
"""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

INFERENCERS = {
    "mmdet.apis.det_inferencer": "DetInferencer",
    "mmseg.apis.mmseg_inferencer": "MMSegInferencer",
    "mmpretrain.apis.base": "BaseInferencer",
}


def apply(module: ModuleType) -> None:
    inferencer = getattr(module, INFERENCERS[module.__name__])
    scope = module.__name__.partition(".")[0]
    # The other two set the default scope when they are built, and let the caller choose it.
    for name in ("__init__", "__call__") if scope == "mmpretrain" else ("__call__",):
        setattr(inferencer, name, _in_scope(getattr(inferencer, name), scope))


def _in_scope(method: Callable[..., Any], scope: str) -> Callable[..., Any]:
    from mmengine.registry import DefaultScope

    @wraps(method)
    def scoped(self: Any, *args: Any, **kwargs: Any) -> Any:
        with DefaultScope.overwrite_default_scope(getattr(self, "scope", None) or scope):
            return method(self, *args, **kwargs)

    return scoped
