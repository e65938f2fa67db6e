"""Names the option of a config that a class does not take."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine import registry
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmengine.runner import (
    EpochBasedTrainLoop,
    IterBasedTrainLoop,
    LogProcessor,
    Runner,
    TestLoop,
    ValLoop,
)
from torch.utils.data import DataLoader

from ..config_parts import SPLITS
from ..errors import InputError
from ..signatures import require_known_options

_REGISTRIES = """DATASETS DATA_SAMPLERS HOOKS LOOPS METRICS MODELS OPTIMIZERS OPTIM_WRAPPERS
PARAM_SCHEDULERS TASK_UTILS TRANSFORMS VISBACKENDS VISUALIZERS"""
# What builds a part reads these itself, and does not hand them to the part's class.
_READ_BY_BUILDERS = """type _scope_ _delete_ by_epoch constructor convert_to_iter_based
fallback_on_stride match override paramwise_cfg pretrained priority requires_grad strength"""
# The classes that a top-level key stands for when it has no type.
_IMPLIED = {
    **{f"{split}_dataloader": [DataLoader] for split in SPLITS},
    "train_cfg": [EpochBasedTrainLoop, IterBasedTrainLoop],
    "val_cfg": [ValLoop],
    "test_cfg": [TestLoop],
    "log_processor": [LogProcessor],
    "optim_wrapper": [OptimWrapper],
}


@contextmanager
def naming_unknown_options(cfg: Config) -> Iterator[None]:
    """After a TypeError, compare the config with the signatures of its classes.

    Not before: a few classes take what they do not declare, and no config that works may be
    refused. For the same reason the message keeps Python's own words.
    """
    try:
        yield
    except TypeError as error:
        try:
            _check_signatures(cfg)
        except InputError as finding:
            raise InputError(f"{finding}\n(TypeError: {error})") from error
        raise


def _check_signatures(cfg: Config) -> None:
    for key, value in cfg.items():
        # Other keys are a config's own variables, which nothing builds.
        if key in _IMPLIED or key in inspect.signature(Runner).parameters:
            _check(value, _IMPLIED.get(key, []), None)


def _check(node: Any, implied: list[type], scope: str | None) -> None:
    if isinstance(node, list | tuple):
        for child in node:
            _check(child, [], scope)
    elif isinstance(node, dict):
        scope = node.get("_scope_", scope)
        kinds = _classes_named(node["type"], scope) if "type" in node else implied
        require_known_options((k for k in node if k not in _READ_BY_BUILDERS.split()), *kinds)
        for child in node.values():
            _check(child, [], scope)


def _classes_named(kind: Any, scope: str | None) -> list[type]:
    """A config does not say which registry a name is in."""
    found = []
    for name in _REGISTRIES.split() if isinstance(kind, str) else ():
        with getattr(registry, name).switch_scope_and_registry(scope) as scoped:
            found.append(scoped.get(kind))
    return [each for each in (kind, *found) if isinstance(each, type)]
