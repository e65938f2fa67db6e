"""Counts every shipped config into its metafile. Run `make model-index` after changing one."""

from pathlib import Path
from typing import Any

import yaml
from mmengine.config import Config
from mmengine.registry import init_default_scope

from ..engine.activation_choice import choose_activation
from ..engine.comparison_lists import select_row
from ..shipped import shipped_configs, shipped_root
from .model_cost import count_cost

_COLLECTIONS = dict(
    mmdet="Object Detection", mmseg="Semantic Segmentation", mmpretrain="Image Classification"
)
# By a word in the config's name: the data set, and the height and width to count at.
_DATA = dict(
    person=("COCO", 192, 256),
    shapes=("Shapes", 128, 128),
    retinanet=("COCO", 800, 1280),
    kitti=("KITTI-Materials", 320, 1216),
    camvid=("CamVid", 360, 480),
    cifar100=("CIFAR-100", 32, 32),
    cifar10=("CIFAR-10", 32, 32),
    imagenet=("ImageNet-1k", 224, 224),
)


def describe_config(path: Path) -> dict[str, Any]:
    """A comparison list is counted by its first row."""
    cfg = Config.fromfile(path)
    rows = list(cfg.get("rows", []))
    row = select_row(cfg, rows[0] if rows else None)
    init_default_scope(cfg.default_scope)
    if "activation" in row:
        choose_activation(cfg, row["activation"])
    data, *size = next(facts for word, facts in _DATA.items() if word in path.stem)
    cost = count_cost(cfg, (3, *size))
    metadata = {
        "Task": _COLLECTIONS[cfg.default_scope],
        "Training Data": data,
        "Input": "{}x{}".format(*size),
        "Parameters": cost.parameters,
        "FLOPs": cost.flops,
    }
    return {
        "Name": path.stem,
        "In Collection": "mmadashift comparisons" if rows else "mmadashift",
        "Config": path.relative_to(shipped_root()).as_posix(),
        "Metadata": metadata | (dict(Rows=rows) if rows else {}),
    }


def write_index() -> None:
    models = [describe_config(path) for path in shipped_configs().values()]
    files = {
        "configs/metafile.yml": "mmadashift",
        "configs/comparisons/metafile.yml": "mmadashift comparisons",
    }
    for file, name in files.items():
        members = [model for model in models if model["In Collection"] == name]
        _write(file, dict(Collections=[dict(Name=name)], Models=members))
    _write("model-index.yml", dict(Import=list(files)))


def _write(file: str, content: dict[str, Any]) -> None:
    text = yaml.safe_dump(content, sort_keys=False, width=100)
    (shipped_root() / file).write_text(f"# Written by `make model-index`.\n{text}")


if __name__ == "__main__":
    write_index()
