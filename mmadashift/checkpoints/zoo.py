"""Weights from OpenMMLab's model zoo, named as `mmdet::retinanet_r50_fpn_1x_coco`."""

import hashlib
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from ..errors import InputError, suggest

LIBRARIES = ("mmdet", "mmseg", "mmpretrain")
# The zoo ends each file's name with the start of its SHA-256.
_HASH = re.compile(r"-([0-9a-f]{8,})\.pth$")


def library_of(source: str | None) -> str | None:
    """The library whose zoo a source names, if it names one."""
    library, separator, _ = str(source).partition("::")
    return library if separator and library in LIBRARIES else None


def index_folder(library: str) -> Path:
    """The folder with an installed library's model index and configs."""
    spec = find_spec(library)
    return Path(spec.origin if spec and spec.origin else library).parent / ".mim"


def find_model(source: str) -> dict[str, Any]:
    """The entry of a model with weights in its library's own index."""
    from mmengine.fileio import load

    library, _, name = source.partition("::")
    folder = index_folder(library)
    files = [folder / each for each in load(folder / "model-index.yml")["Import"]]
    files = [file for file in files if file.is_file()]
    # Parsing them all takes seconds, and only a mistake needs that.
    for searched in ([file for file in files if name in file.read_text("utf-8")], files):
        listed = (model for file in searched for model in load(file).get("Models") or ())
        models = {model["Name"]: model for model in listed if model.get("Weights")}
        if name in models:
            return models[name]
    raise InputError(
        f"The model zoo of {library} has no weights named {name!r}.{suggest(name, models)}"
    )


def load_from_zoo(source: str, map_location: Any = None) -> Any:
    """Download a model into torch's cache, check its hash, and read it."""
    import torch
    from mmengine.runner import CheckpointLoader

    url = find_model(source)["Weights"]
    file = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    expected = match[1] if (match := _HASH.search(file.name)) else ""
    if not file.is_file():
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(file), expected or None)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"Cannot fetch {source} from {url} ({error}). If you download it elsewhere, "
                f"put it at {file}."
            ) from error
    if not hashlib.sha256(file.read_bytes()).hexdigest().startswith(expected):
        raise InputError(
            f"{file} does not have the hash in its name. Delete it, to fetch it again."
        )
    return CheckpointLoader.load_checkpoint(str(file), map_location, "silent")
