"""Checkpoint sources that mmengine lacks: Hugging Face, safetensors files and the zoo's names.

Their packages are imported on use, since an install with --no-deps may not have them.
"""

import copy
import tempfile
from pathlib import Path
from typing import Any

from .hub import download_from_hub
from .safetensors_files import read_safetensors
from .zoo import LIBRARIES, load_from_zoo


def load_from_safetensors(path: str, map_location: Any = None) -> dict[str, Any]:
    return read_safetensors(path)


def load_from_safetensors_url(url: str, map_location: Any = None) -> dict[str, Any]:
    from torch.hub import download_url_to_file

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights")
        download_url_to_file(url, str(path))
        # A copy, since the tensors may be views of the file.
        return copy.deepcopy(read_safetensors(path))


def load_from_huggingface(source: str, map_location: Any = None) -> Any:
    """Read `hf://OWNER/NAME[@REVISION][/FILE]`."""
    path = download_from_hub(source)
    if path.endswith(".safetensors"):
        return load_from_safetensors(path)
    import torch

    return torch.load(path, map_location, weights_only=True)


# mmengine tries its patterns in reverse alphabetical order.
LOADERS = {
    r"https?://[^?]*\.safetensors(\?|$)": load_from_safetensors_url,
    "hf://": load_from_huggingface,
    **{f"{library}::": load_from_zoo for library in LIBRARIES},
    r".*\.safetensors$": load_from_safetensors,
}
