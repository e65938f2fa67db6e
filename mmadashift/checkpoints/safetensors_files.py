"""A checkpoint as a safetensors file, with all but the weights as JSON in its header."""

import json
from collections import OrderedDict
from pathlib import Path
from typing import Any

_KEY = "mmadashift"
# The libraries tell tuples from lists, and JSON does not.
_TUPLE = "(tuple)"


def write_safetensors(checkpoint: dict[str, Any], path: Path) -> None:
    from safetensors.torch import save

    weights = checkpoint["state_dict"]
    content = dict(meta=checkpoint["meta"], versions=getattr(weights, "_metadata", {}))
    # The format has no tensors that share their memory, as the levels of some heads do.
    tensors = {key: value.clone() for key, value in weights.items()}
    path.write_bytes(save(tensors, {_KEY: json.dumps(_with_marked_tuples(content))}))


def read_safetensors(path: str | Path) -> dict[str, Any]:
    """Bare weights, unless `write_safetensors` wrote the file."""
    from safetensors import safe_open

    with safe_open(Path(path).expanduser(), "pt") as file:
        weights = OrderedDict((key, file.get_tensor(key)) for key in list(file.keys()))
        text = (file.metadata() or {}).get(_KEY)
    if text is None:
        return weights
    content = json.loads(text, object_hook=lambda d: tuple(d[_TUPLE]) if _TUPLE in d else d)
    vars(weights)["_metadata"] = content["versions"]
    return dict(meta=content["meta"], state_dict=weights)


def _with_marked_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_marked_tuples(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(_with_marked_tuples, value))
        return {_TUPLE: items} if isinstance(value, tuple) else items
    return value
