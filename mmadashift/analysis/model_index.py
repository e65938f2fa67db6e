"""Counts every shipped config into its metafile. Run `make model-index` after changing one."""

from pathlib import Path
from typing import Any

import yaml
from mmengine.config import Config

from ..config.options import Options, Purpose
from ..config.preparation import prepare
from ..files import replacing
from ..shipped import shipped_configs, shipped_root
from .model_cost import count_cost

# By a word in the config's name: the data set, and the height and width to count at.
_DATA = dict(
    detector_adashift_b_small=("Your own", 320, 320),
    detector=("Your own", 640, 640),
    segmenter_adashift_b_small=("Your own", 256, 256),
    segmenter=("Your own", 512, 512),
    classifier=("Your own", 224, 224),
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
    """A config's entry in the model index. A comparison list is counted by its first row."""
    cfg = Config.fromfile(path)
    rows = list(cfg.get("rows", []))
    prepared = prepare(cfg, Options(Purpose.BUILD, row=rows[0] if rows else None))
    data, *size = next(facts for word, facts in _DATA.items() if word in path.stem)
    cost = count_cost(prepared, (3, *size))
    metadata = {
        "Task": prepared.task.title,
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
    with replacing(shipped_root() / file) as partial:
        partial.write_text(f"# Written by `make model-index`.\n{text}")


if __name__ == "__main__":
    write_index()
