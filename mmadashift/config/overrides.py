"""Applies --cfg-options."""

import copy
import inspect
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner

from ..errors import InputError, suggest
from .reading import blaming

_OTHER_RUNNER_KEYS = ("data_root", "channels_last", "custom_imports", "tta_model", "tta_pipeline")


def apply_overrides(cfg: Config, overrides: Mapping[str, Any]) -> None:
    _refuse_misspelt(cfg, overrides)
    with blaming(cfg.filename):
        cfg.merge_from_dict(copy.deepcopy(dict(overrides)))


def _refuse_misspelt(cfg: Config, options: Mapping[str, Any]) -> None:
    """mmengine ignores a top-level key that it does not know."""
    known = [*cfg, *inspect.signature(Runner).parameters, *_OTHER_RUNNER_KEYS]
    for key in (option.partition(".")[0] for option in options):
        if key not in known and get_close_matches(key, known, cutoff=0.85):
            raise InputError(f"The config has no key {key!r}.{suggest(key, known)}")
