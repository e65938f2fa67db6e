"""Lets torch's restricted unpickler open mmengine 0.10 checkpoints (torch 2.6 and later).

They hold the log history as HistoryBuffer objects and numpy arrays, which torch refuses by
default, as it does the options that timm saves. Downloads have the opposite fault: torch.hub
unpickles them without restriction.
"""

from argparse import Namespace
from functools import partial
from pickle import UnpicklingError
from types import ModuleType
from typing import Any

from ..version import release_of

# The functions that mmengine's own state refers to, by their class.
_FUNCTIONS = dict(
    HistoryBuffer=("min", "max", "mean", "current"),
    OneCycleParamScheduler=("_annealing_cos", "_annealing_linear"),
)


def torch_restricts_unpickling() -> bool:
    import torch

    return release_of(torch.__version__) >= (2, 6)


def apply(checkpoint_module: ModuleType) -> None:
    if not torch_restricts_unpickling():
        return
    import torch

    torch.serialization.add_safe_globals(
        [*_owners(), Namespace, (_known_function, "builtins.getattr"), *_numpy_globals()]
    )
    vars(checkpoint_module).update(load_url=partial(checkpoint_module.load_url, weights_only=True))


def _owners() -> list[type]:
    from mmengine.logging import HistoryBuffer
    from mmengine.optim.scheduler import OneCycleParamScheduler

    return [HistoryBuffer, OneCycleParamScheduler]


def _known_function(owner: Any, name: str) -> Any:
    """Stands in for getattr, which would let a file reach any function."""
    if not any(owner is each and name in _FUNCTIONS[each.__name__] for each in _owners()):
        raise UnpicklingError(f"the file asks for the attribute {name!r}, which is not allowed")
    return getattr(owner, name)


def _numpy_globals() -> list[Any]:
    import numpy as np

    dtypes = {type(np.dtype(code)) for code in "?U" + np.typecodes["AllInteger"] + "efd"}
    builders: list[Any] = [np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    # numpy 1 and numpy 2 write different module names.
    named_builders = [
        (builder, f"numpy.{core}.multiarray.{builder.__name__}")
        for builder in builders
        for core in ("core", "_core")
    ]
    return [np.ndarray, np.dtype, *dtypes, *named_builders]
