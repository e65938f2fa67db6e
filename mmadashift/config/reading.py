"""Finds and reads the config that a user names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmengine.config import Config

from mmadashift_startup import PREFIX

from ..errors import InputError
from ..shipped import shipped_config

_CHECKPOINT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")


def names_a_config(name: str) -> bool:
    """Whether an argument names a config, and not a checkpoint. A word that is no file does."""
    path = Path(name).expanduser()
    if "://" in name or path.suffix.lower() in _CHECKPOINT_SUFFIXES:
        return False
    return path.suffix in (".py", ".json", ".yaml", ".yml") or not path.is_file()


def find_config(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if "::" not in name or name.startswith(PREFIX):
        return shipped_config(name.removeprefix(PREFIX))
    try:
        return Path(Config._get_cfg_path(name, "")[0])
    except (AssertionError, OSError, ValueError) as error:
        raise InputError(f"There is no config {name}: {error}") from error


def read_config(name: str) -> Config:
    if Path(name).suffix.lower() in _CHECKPOINT_SUFFIXES:
        raise InputError(f"{name} is a checkpoint, and a config belongs in its place.")
    path = find_config(name)
    with blaming(path):
        return Config.fromfile(path)


@contextmanager
def blaming(path: object) -> Iterator[None]:
    try:
        yield
    except (ImportError, InputError):
        raise
    except Exception as error:  # A config is Python, and can raise anything.
        raise InputError(f"Cannot read {path}: {type(error).__name__}: {error}") from error
