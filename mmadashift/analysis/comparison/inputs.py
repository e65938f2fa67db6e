"""Digests of a run's data and starting weights, which its config gives only by name."""

import copy
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import DATASETS

from ...config.preparation import Prepared
from ...config_parts import dataset_configs, metrics_with_annotations
from ...datasets.stand_ins import use_checked_types
from ...datasets.summary import members
from ...progress import progress

# Of a larger data set, all sizes are read, and the contents of an even sample.
MOST_FILES_READ = 10_000


class Digests:
    """The rows of a comparison mostly share their inputs, which are then read once."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def of(self, prepared: Prepared) -> dict[str, str]:
        """By what is digested, in words."""
        cfg, found = Config(copy.deepcopy(prepared.cfg.to_dict())), {}
        use_checked_types(cfg)
        for split, name in dict(train="training data", val="validation data").items():
            datasets = [{**each, "pipeline": []} for each in dataset_configs(cfg, split)]
            files = [metric.ann_file for metric in metrics_with_annotations(cfg, split)]
            if (key := repr((datasets, files))) not in self._known:
                self._known[key] = _digest(_data(datasets, files))
            found[name] = self._known[key]
        if (source := prepared.start.source or "") not in self._known:
            self._known[source] = _digest(_weights(prepared.start.weights))
        return found | {"starting weights": self._known[source]}


def _digest(parts: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]


def _weights(weights: dict[str, Any]) -> Iterator[bytes]:
    for name, value in sorted(weights.items()):
        if isinstance(value, torch.Tensor):
            yield name.encode()
            yield value.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()


def _data(configs: list[dict[str, Any]], annotation_files: list[str]) -> Iterator[bytes]:
    yield from (path.read_bytes() for path in map(Path, annotation_files) if path.is_file())
    for dataset in (each for config in configs for each in members(DATASETS.build(config))):
        yield _as_text(dataset.metainfo.get("classes"))
        stride = -(-len(dataset) // MOST_FILES_READ)
        for index in progress(range(len(dataset)), "Reading the data"):
            item = dataset.get_data_info(index)
            yield _as_text(item)
            paths = (Path(v) for k, v in item.items() if k.endswith("_path") and isinstance(v, str))
            for path in filter(Path.is_file, paths):
                yield b"%d" % path.stat().st_size if index % stride else path.read_bytes()


def _as_text(value: Any) -> bytes:
    def fallback(other: Any) -> str:
        is_array = isinstance(other, np.ndarray)
        return hashlib.sha256(other.tobytes()).hexdigest() if is_array else str(other)

    return json.dumps(value, default=fallback).encode()
