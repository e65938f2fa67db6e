"""Tells what a user's config says itself from what it inherits of a published one."""

import ast
import copy
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..config_parts import dataset_configs, loads_labels
from ..shipped import shipped_root
from .notes import note
from .options import Options, Purpose
from .reading import names_a_config, read_config


def is_published(filename: str | None) -> bool:
    """Whether a config is one of ours or a library's, and not a user's."""
    path = Path(filename or "").resolve()
    return (
        not path.is_file()
        or ".mim" in path.parts
        or path.is_relative_to(shipped_root().resolve() / "configs")
    )


def bases_of_users(cfg: Config) -> Iterator[Config]:
    """The configs that a user's config inherits. A published one counts as having none."""
    for base in _base_names(cfg.filename):
        yield read_published(base) if is_published(base) else read_config(base)


@cache
def read_published(name: str) -> Config:
    """Read a published config once, since each reading takes a tenth of a second. Keep it as is."""
    return read_config(name)


def user_sets(written: Config, options: Options, *words: str) -> bool:
    """Whether one of the --cfg-options, or a statement in the user's configs, has all the words."""
    given = (f"{key} {value}" for key, value in options.cfg_options.items())
    return any(
        all(word in text for word in words) for text in (*given, *_statements(written.filename))
    )


def follow_validation(cfg: Config, options: Options, written: Config) -> None:
    """Give testing the validation's pipeline, where the user has changed only that."""
    pairs = list(zip(dataset_configs(cfg, "val"), dataset_configs(cfg, "test"), strict=False))
    if options.purpose is Purpose.BUILD or user_sets(
        written, options, "test_dataloader", "pipeline"
    ):
        return
    origin = written
    while bases := [base for base in bases_of_users(origin) if dataset_configs(base, "test")]:
        origin = bases[0]
    is_changed = [_pipelines(cfg, split) != _pipelines(origin, split) for split in ("val", "test")]
    if is_changed != [True, False]:
        return
    for val, test in pairs:
        has_labels = any(map(loads_labels, test.pipeline))
        test.pipeline = [
            copy.deepcopy(s) for s in val.pipeline if has_labels or not loads_labels(s)
        ]
    if _pipelines(cfg, "test") != _pipelines(origin, "test"):
        note(cfg, "Testing and prediction follow the pipeline of val_dataloader.")


def _base_names(filename: str | None) -> list[str]:
    # A config may also come from a checkpoint.
    if not filename or is_published(filename) or not names_a_config(filename):
        return []
    bases = Config._get_base_files(filename)
    return [base if "::" in base else str(Path(filename).parent / base) for base in bases]


def _statements(filename: str | None) -> Iterator[str]:
    """Each statement of a user's config, and of those of theirs that it inherits."""
    if filename and filename.endswith(".py") and not is_published(filename):
        yield from map(ast.unparse, ast.parse(Path(filename).read_bytes()).body)
        for base in _base_names(filename):
            yield from _statements(base)


def _pipelines(cfg: Config, split: str) -> list[Any]:
    return [each.get("pipeline") for each in dataset_configs(cfg, split)]
