"""The configs and the model index that come with the package."""

from pathlib import Path

from .errors import InputError, suggest


def shipped_root() -> Path:
    """The folder of `configs` and `model-index.yml`, in a wheel or a clone."""
    package = Path(__file__).parent
    return package / ".mim" if (package / ".mim").is_dir() else package.parent


def shipped_configs() -> dict[str, Path]:
    files = sorted(shipped_root().glob("configs/**/*.py"))
    return {file.stem: file for file in files if file.parent.name != "_base_"}


def shipped_config(name: str) -> Path:
    """Find one by its name, or by the end of its path."""
    configs, parts = shipped_configs(), Path(name).parts
    if name in configs:
        return configs[name]
    # A wrong path must not select a config that merely has the same file name.
    for file in shipped_root().glob("configs/**/*.py"):
        if parts and file.parts[-len(parts) :] == parts:
            return file
    raise InputError(
        f"There is no config {name}.{suggest(Path(name).stem, configs)} "
        "`mmadashift list` shows the shipped ones."
    )
