"""Narrow versions of the three entry configs, with generated data in the official layouts."""

import re
import subprocess
import sys
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine.config import Config
from mmengine.logging import MessageHub, MMLogger
from mmengine.visualization import Visualizer
from PIL import Image

from mmadashift.cli import main
from mmadashift.config.data import set_data_root
from mmadashift.config.options import Options, Purpose
from mmadashift.config.preparation import prepare
from mmadashift.config.reading import read_config
from mmadashift.datasets.shapes import write_shapes

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "configs"
TASKS = ("retinanet", "kitti_materials", "imagenet")
BACKBONE = dict(depth=14, stem_channels=8, base_channels=4)

_SHARED = f"""
backbone = dict(**{BACKBONE}, init_cfg=None)
widths = [16, 32, 64, 128]
train_dataloader = dict(batch_size=2, num_workers=0, dataset=dict())
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict())
train_cfg = dict(max_epochs=2)
recipe_length = None
"""
_OWN = dict(
    retinanet="""
model = dict(
    backbone=backbone,
    neck=dict(in_channels=widths, out_channels=8),
    bbox_head=dict(num_classes=3, in_channels=8, feat_channels=8, stacked_convs=1),
    test_cfg=dict(score_thr=0.0, max_per_img=5),
)
for loader in (train_dataloader, val_dataloader):
    loader["dataset"]["metainfo"] = dict(classes=("disc", "square", "triangle"))
_base_.train_dataloader.dataset.pipeline[2].scale = (96, 96)
_base_.val_dataloader.dataset.pipeline[1].scale = (96, 96)
_base_.test_dataloader.dataset.pipeline[1].scale = (96, 96)
""",
    kitti_materials="""
model = dict(
    backbone=backbone,
    data_preprocessor=dict(size=(64, 64)),
    decode_head=dict(in_channels=widths, channels=8),
)
_base_.train_dataloader.dataset.pipeline[3].scale = [(8192, 40), (8192, 80)]
_base_.train_dataloader.dataset.pipeline[4].crop_size = (64, 64)
""",
    imagenet="""
model = dict(backbone=backbone, head=dict(in_channels=128))
""",
)


def write_kitti(root):
    """Six images whose masks hold classes 1 to 3 and some ignored pixels."""
    rng = np.random.default_rng(0)
    ids = [f"{index:06}" for index in range(6)]
    for folder in ("train/image_2", "train/semantic", "list_folder1", "list_folder2"):
        (root / folder).mkdir(parents=True)
    for name in ids:
        mask = rng.choice(np.uint8([1, 1, 1, 2, 3, 255]), (4, 10)).repeat(12, 0).repeat(12, 1)
        Image.fromarray(mask).save(root / f"train/semantic/{name}.png")
        image = rng.integers(0, 256, (*mask.shape, 3), dtype=np.uint8)
        Image.fromarray(image).save(root / f"train/image_2/{name}.png")
    for split, train, val in ((1, ids[:4], ids[4:]), (2, ids[2:], ids[:2])):
        (root / f"list_folder{split}/train.txt").write_text("\n".join(train) + "\n")
        (root / f"list_folder{split}/val.txt").write_text("\n".join(val) + "\n")


def write_imagenet(root):
    rng = np.random.default_rng(0)
    (root / "meta").mkdir(parents=True)
    for split in ("train", "val"):
        lines = []
        for label in range(4):
            (root / split / f"n{label}").mkdir(parents=True)
            image = rng.integers(0, 256, (60, 80, 3), dtype=np.uint8)
            Image.fromarray(image).save(root / split / f"n{label}/{label}.JPEG")
            lines.append(f"n{label}/{label}.JPEG {label}\n")
        (root / f"meta/{split}.txt").write_text("".join(lines))


def write_video(name, project, frames=6, codec="MJPG"):
    image = cv2.resize(cv2.imread(str(project.val_images[0])), (80, 48))
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*codec), 10, (80, 48))
    for index in range(frames):
        writer.write(np.roll(image, 3 * index, axis=1))
    writer.release()


class Project:
    def __init__(self, task, folder):
        self.task = task
        self.folder = folder
        self.data = folder / "data set é"
        self.config = folder / f"tiny_{task}.py"
        base = f"_base_ = {str(CONFIGS / f'{task}_adashift_b.py')!r}"
        self.config.write_text(base + _SHARED + _OWN[task])
        if task == "retinanet":
            write_shapes(self.data, 4, 2)
            self.val_images = sorted(self.data.glob("val2017/*"))
        elif task == "kitti_materials":
            write_kitti(self.data)
            self.val_images = sorted(self.data.glob("train/image_2/*"))[4:]
        else:
            write_imagenet(self.data)
            self.val_images = sorted(self.data.glob("val/*/*"))

    def whole_config(self, **options):
        cfg = Config.fromfile(self.config)
        set_data_root(cfg, str(self.data))
        cfg.merge_from_dict(options)
        return cfg

    def arguments(self, work_dir):
        return ["--data-root", self.data, "--work-dir", work_dir]

    def train(self, *extra, work_dir="work"):
        return run("train", self.config, *self.arguments(work_dir), *extra)

    def test(self, checkpoint, *extra):
        return run("test", self.config, checkpoint, *self.arguments("test"), *extra)

    @cached_property
    def checkpoint(self):
        assert self.train(work_dir=self.folder / "adashift") == 0
        return self.folder / "adashift/epoch_2.pth"

    @cached_property
    def relu_checkpoint(self):
        options = ["model.backbone.act_cfg=relu", "train_cfg.max_epochs=1"]
        assert self.train("--cfg-options", *options, work_dir=self.folder / "relu") == 0
        return self.folder / "relu/epoch_1.pth"


@cache
def read_shipped(name):
    """Ours or a library's. Callers copy it before they change it."""
    return read_config(name)


def experiment(name, row=None):
    return prepare(read_shipped(name), Options(Purpose.BUILD, row=row)).cfg


def forget_earlier_runs(kinds=(MessageHub, MMLogger, Visualizer)):
    """mmengine reuses these by name within a process, and a run's name has its time in seconds."""
    for kind in kinds:
        kind._instance_dict.clear()
        forget_earlier_runs(kind.__subclasses__())


def run(*arguments):
    forget_earlier_runs()
    return main([str(argument) for argument in arguments])


def run_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def onnx_example():
    page = (ROOT / "docs/deployment.md").read_text("utf-8")
    (code,) = (b for b in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "onnxruntime" in b)
    return code


def weights_of(checkpoint):
    return torch.load(checkpoint, map_location="cpu")["state_dict"]


def assert_same_weights(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0)
