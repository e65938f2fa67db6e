"""Checkpoints for others: the model with its classes, and nothing of the run that made it."""

import hashlib
import io
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..files import replacing

# CLASSES and PALETTE are where OpenMMLab 1.x kept them.
_KEPT_META = ("dataset_meta", "CLASSES", "PALETTE", "epoch", "iter")
_KEPT_OF_OURS = ("format", "version", "act_cfg", "chosen", "split")


def shareable(checkpoint: dict[str, Any], description: dict[str, Any] | None) -> dict[str, Any]:
    meta = {key: checkpoint["meta"][key] for key in _KEPT_META if key in checkpoint["meta"]}
    ours = checkpoint["meta"].get("mmadashift", {})
    kept = {key: ours[key] for key in _KEPT_OF_OURS if key in ours}
    if kept or description:
        meta["mmadashift"] = kept | (dict(description=description) if description else {})
    weights = copy(checkpoint["state_dict"])
    # A channels-last run leaves strides that safetensors and others refuse.
    weights.update({k: v.contiguous() for k, v in weights.items() if isinstance(v, torch.Tensor)})
    return dict(meta=_plain(meta), state_dict=weights)


def write_with_hash(checkpoint: dict[str, Any], target: Path) -> Path:
    """Write to `target` with the first 8 digits of the file's SHA-256 added to its name."""
    content = io.BytesIO()
    torch.save(checkpoint, content)
    digest = hashlib.sha256(content.getbuffer()).hexdigest()[:8]
    path = target.with_name(f"{target.name.removesuffix('.pth')}-{digest}.pth")
    with replacing(path) as partial:
        partial.write_bytes(content.getbuffer())
    return path


def _plain(value: Any) -> Any:
    """Only what torch's restricted unpickler opens without our help."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
