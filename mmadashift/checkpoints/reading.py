"""Opens a checkpoint from any source and finds the weights in it."""

import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from mmengine.runner import CheckpointLoader
from torch import Tensor

from ..activations.record import require_known_format
from ..errors import InputError
from .migration import migrate
from .plain import allowing_containers
from .zoo import find_model, library_of


def require_source(source: str | None, advice: str = "") -> str:
    """Fail early on a source that is unset, or a local file that does not exist."""
    if not source:
        raise InputError(
            "This config has no default starting weights. Train configs/imagenet_adashift_b.py "
            "and pass its checkpoint with --pretrained PATH, or use "
            "configs/retinanet_adashift_b.py, which starts from public ReLU weights."
        )
    if library_of(source):
        find_model(source)
    elif "://" not in str(source) and not Path(source).expanduser().is_file():
        raise InputError(f"There is no checkpoint file at {source}\n{advice}".strip())
    return str(source)


def read_checkpoint(source: str | None, map_location: Any = "cpu") -> dict[str, Any]:
    """Return the checkpoint with its weights under `state_dict`, free of any `module.` prefix."""
    source = require_source(source)
    try:
        with allowing_containers():
            content = CheckpointLoader.load_checkpoint(source, map_location, "silent")
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(f"Reading {source} needs a package: pip install {error.name}") from error
    except UnpicklingError as error:
        # Torch's message is long, and advises switching the protection off.
        found = re.search(r"GLOBAL (\S+)|(the attribute '\w+')", str(error))
        fault = (
            f"it holds {found[1] or found[2]}, a Python object that could run code"
            if found
            else "it is not a checkpoint, or it holds Python objects that could run code"
        )
        raise InputError(
            f"Cannot read {source}: {fault}. Save the weights alone and use that file."
        ) from error
    except Exception as error:  # Each backend has errors of its own.
        advice = (
            "Check the address, or download the file elsewhere and give its path."
            if "://" in source
            else "The file may be damaged or incomplete."
        )
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(f"Cannot read {source} ({cause}). {advice}") from error

    checkpoint = dict(content) if isinstance(content, Mapping) else {}
    stored = checkpoint.get("state_dict", checkpoint.get("model", content))
    if not isinstance(stored, Mapping) or not any(isinstance(v, Tensor) for v in stored.values()):
        raise InputError(f"{source} holds no model weights.")
    if not isinstance(checkpoint.get("meta"), dict):
        checkpoint["meta"] = {}
    if declared := checkpoint["meta"].get("mmadashift", {}).get("format"):
        require_known_format(declared, source)
    weights = OrderedDict((key.removeprefix("module."), value) for key, value in stored.items())
    # Some modules choose how to read their keys by the versions recorded here.
    vars(weights)["_metadata"] = getattr(stored, "_metadata", {})
    return {**checkpoint, "state_dict": weights if declared else migrate(weights)}
