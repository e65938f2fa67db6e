"""Checkpoint sources that mmengine lacks: Hugging Face and safetensors files.

Their packages are imported on use, since an install with --no-deps may not have them.
"""

import tempfile
from pathlib import Path
from typing import Any


def load_from_safetensors(path: str, map_location: Any = None) -> dict[str, Any]:
    from safetensors.torch import load_file

    return load_file(Path(path).expanduser())


def load_from_safetensors_url(url: str, map_location: Any = None) -> dict[str, Any]:
    from safetensors.torch import load
    from torch.hub import download_url_to_file

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights")
        download_url_to_file(url, str(path))
        return load(path.read_bytes())


def load_from_huggingface(source: str, map_location: Any = None) -> dict[str, Any]:
    """Read `hf://OWNER/NAME` or `hf://OWNER/NAME/FILE.safetensors`."""
    from huggingface_hub import hf_hub_download

    parts = source.removeprefix("hf://").split("/")
    filename = "/".join(parts[2:]) or "model.safetensors"
    return load_from_safetensors(hf_hub_download("/".join(parts[:2]), filename))


# mmengine tries its patterns in reverse alphabetical order.
LOADERS = {
    r"https?://[^?]*\.safetensors(\?|$)": load_from_safetensors_url,
    "hf://": load_from_huggingface,
    r".*\.safetensors$": load_from_safetensors,
}
