"""Writes a trained model for others: one file, or safetensors with a card for the Hub."""

import json
import logging
import textwrap
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch

from ..activations.base import Activation
from ..checkpoints.loading import as_whole_model
from ..checkpoints.publishing import shareable, write_with_hash
from ..checkpoints.safetensors_files import write_safetensors
from ..config.preparation import Prepared
from ..description.checking import check
from ..description.reading import description_in
from ..description.writing import describe
from ..errors import InputError
from ..files import require_replaceable, write_text, writing
from .trained_model import TrainedModel, load_trained

_CARD = """\
---
library_name: mmadashift
pipeline_tag: {pipeline}
tags: [mmadashift, openmmlab, {scope}]
---

# {kind} with {activations}

This model is for {task}, and has {parameters:,} parameters. Its file holds the weights, the
architecture, the preprocessing and the classes as plain data, and opening it runs no code from it.

```python
import mmadashift

model = mmadashift.load("hf://OWNER/NAME{file}")  # This repository.
result = model.predict("photo.jpg")
result.draw().save("result.png")
```

## Classes

{classes}

## Data, scores and licence

The author has not stated them yet.
"""


def publish_file(checkpoint: dict[str, Any], target: Path) -> Path:
    """Any checkpoint, with its description if it has a sound one."""
    try:
        description = description_in(checkpoint["meta"])
    except InputError as error:
        description = None
        logging.getLogger("mmadashift").warning(
            f"The file will need its config, since {error}. To add the description of a config, "
            "name that config before the checkpoint."
        )
    return write_with_hash(shareable(checkpoint, description), target)


def publish_model(prepared: Prepared, target: Path) -> list[Path]:
    """A checkpoint whose model is known. It is built first, so that the weights are sure to fit."""
    card = target.with_name("README.md") if target.suffix == ".safetensors" else None
    if card:
        require_replaceable(target, card)
    description = describe(prepared.cfg)
    try:
        check(description)
    except InputError as error:
        raise InputError(
            f"A checkpoint cannot describe this model: {error}. Publish it as OUT.pth without "
            "naming the config, and share the config beside it."
        ) from None
    trained, checkpoint = load_trained(prepared, torch.device("cpu")), prepared.start.checkpoint
    if not (classes := trained.dataset_meta.get("classes")):
        raise InputError("Neither the checkpoint nor the config names the classes.")
    known = {key: trained.dataset_meta.get(key) for key in ("classes", "palette")}
    # With the keys of the model itself, where they were torchvision's or timm's.
    weights = as_whole_model(trained.model, checkpoint["state_dict"])
    meta = dict(checkpoint["meta"], dataset_meta=known)
    content = shareable(dict(meta=meta, state_dict=weights), description)
    if card is None:
        return [write_with_hash(content, target)]
    with writing(target) as partial:
        write_safetensors(content, partial)
    write_text(card, _card(trained, list(map(str, classes)), target.name))
    return [target, card]


def _card(trained: TrainedModel, classes: list[str], file: str) -> str:
    model = trained.model
    layers = sorted({type(m).__name__ for m in model.modules() if isinstance(m, Activation)})
    return _CARD.format(
        pipeline=trained.task.hub_tag,
        scope=trained.task.scope,
        kind=type(model).__name__,
        activations=", ".join(layers) or "its usual activations",
        task=trained.task.title.lower(),
        parameters=sum(each.numel() for each in model.parameters()),
        file="" if file == "model.safetensors" else f"/{quote(file)}",
        # As indented code, in which no name can be markup.
        classes=textwrap.indent(json.dumps(classes, indent=0, ensure_ascii=False), "    "),
    )
