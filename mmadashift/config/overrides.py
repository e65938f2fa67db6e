"""Applies --cfg-options."""

import copy
import inspect
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.runner import Runner

from ..config_parts import dicts_in
from ..errors import InputError, suggest
from .reading import blaming

# What mmengine's runner, ours and our commands read, beside the runner's own options.
_OTHER_KEYS = """activation_checkpointing batched_loss channels_last compile cuda_graphs
custom_imports data_root efficient_conv_bn_eval find_unused_parameters fit_workers mixed_precision
model_wrapper_cfg recipe_length runner_type sync_bn tta_model tta_pipeline"""
_FLAGS = {
    "--epochs": "epochs epoch max_epochs num_epochs",
    "--batch-size": "batch batch_size batchsize",
    "--lr": "lr base_lr learning_rate",
    "--image-size": "image_size img_size imgsz img_scale crop_size",
    "--seed": "seed",
}
_DELETE = "._delete_"
_NAMING = {"type", "scheme"}
# Plain dicts, in which an unknown key would raise no error.
_FREE_FORM = re.compile(r"model\..*(train|test)_cfg|auto_scale_lr|env_cfg")


def apply_overrides(cfg: Config, overrides: Mapping[str, Any]) -> None:
    for key in overrides:
        _refuse_unread(cfg, key)
    # KEY._delete_=True empties KEY before any other option fills it.
    emptied = {
        k.removesuffix(_DELETE): dict(_delete_=v)
        for k, v in overrides.items()
        if k.endswith(_DELETE)
    }
    others = [(key, value) for key, value in overrides.items() if not key.endswith(_DELETE)]
    for key, value in (*emptied.items(), *others):
        with blaming(cfg.filename):
            _set(cfg, key, copy.deepcopy(value))


def _set(cfg: Config, key: str, value: Any) -> None:
    """A dict is merged into the one that is there, unless it names a class or a scheme."""
    *path, name = key.split(".")
    owner: Any = cfg
    for part in path:
        if isinstance(owner, Config | dict) and owner.get(part) is None:
            owner[part] = {}
        owner = owner[int(part) if isinstance(owner, list | tuple) else part]
        if not isinstance(owner, dict | list | tuple):
            whole = key[: key.index(f"{part}.") + len(part)]
            raise InputError(
                f"{whole} is {owner!r}, which has no keys. Give the whole of it, as in "
                f"--cfg-options '{whole}=dict(...)'."
            )
    place: Any = int(name) if isinstance(owner, list | tuple) else name
    before = owner[place] if isinstance(place, int) else owner.get(place)
    if not isinstance(value, dict):
        owner[place] = value
    elif value.pop("_delete_", False) or value.keys() & _NAMING or not isinstance(before, dict):
        owner[place] = ConfigDict(value)
    else:
        cfg.merge_from_dict({key: value})


def _refuse_unread(cfg: Config, key: str) -> None:
    """mmengine ignores a key that it does not know."""
    top, known = (
        key.partition(".")[0],
        [*inspect.signature(Runner).parameters, *_OTHER_KEYS.split()],
    )
    if top not in known:
        flags = [flag for flag, names in _FLAGS.items() if top in names.split()]
        paths = [
            f"{path[1:]}.{top}"
            for name in known
            for path, part in dicts_in(cfg.get(name), f".{name}")
            if top in part
        ]
        advice = f" Did you mean {(flags or paths)[0]}?" if flags or paths else suggest(top, known)
        if top in cfg:
            raise InputError(
                f"{top!r} is a variable that the config has used up, so setting it changes "
                f"nothing.{advice}"
            )
        raise InputError(f"The config has no key {top!r}.{advice}")
    owner, _, name = key.rpartition(".")
    if _FREE_FORM.match(owner):
        siblings = dict(dicts_in(cfg.get(top), top)).get(owner, {})
        if name not in siblings and get_close_matches(name, siblings, cutoff=0.85):
            raise InputError(f"{owner} has no key {name!r}.{suggest(name, siblings)}")
