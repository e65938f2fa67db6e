"""Keeps checkpoints to what torch's restricted unpickler opens."""

import io
import logging
from collections import Counter, OrderedDict
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import PosixPath, PurePath
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from torch.torch_version import TorchVersion

from ..version import release_of

logger = logging.getLogger("mmadashift")
_SIMPLE = (bool, int, float, str)


def plain(value: Any, place: str = "") -> Any:
    """Containers become Python's own. Any other object that would be refused becomes its text."""
    if value is None or type(value) in _SIMPLE or isinstance(value, torch.Tensor | HistoryBuffer):
        return value
    if isinstance(value, Mapping):
        # A scheduler's milestones are a Counter, and a state dict has versions in an attribute.
        kind: Any = type(value) if type(value) in (Counter, OrderedDict) else dict
        result = kind({plain(key): plain(item, f"{place}.{key}") for key, item in value.items()})
        if kind is OrderedDict:
            vars(result).update(vars(value))
        return result
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(plain(each, place) for each in value)
    if isinstance(value, str | PurePath):
        return str(value)
    if _opens(value):
        return value
    logger.warning(
        f"The checkpoint has {place[1:]} as text, since a {type(value).__name__} could not be "
        "read back safely. Keep state in tensors, numbers, text, lists and dicts."
    )
    return str(value)


def _opens(value: Any) -> bool:
    file = io.BytesIO()
    try:
        torch.save(value, file)
        torch.load(io.BytesIO(file.getvalue()))
    except Exception:  # An object's own pickling can raise anything.
        return False
    return True


def allowing_containers() -> AbstractContextManager[Any]:
    """The harmless ones that other writers, and our releases up to 0.3.0, leave in a file."""
    if release_of(torch.__version__) < (2, 6):
        return nullcontext()
    factories = [(_empty_dict, f"builtins.{name}") for name in ("list", "dict", "int", "float")]
    wanted: list[Any] = [ConfigDict, TorchVersion, PosixPath, *factories]
    wanted.append((_empty_dict, "collections.defaultdict"))
    # The context takes away what it was given, even if the program had allowed it before.
    allowed = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([each for each in wanted if each not in allowed])


def _empty_dict(*factory: Any) -> dict[Any, Any]:
    """Torch fills no subclass of dict."""
    return {}
