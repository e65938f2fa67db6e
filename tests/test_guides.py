"""Runs each guide's bash and python blocks in order, as they are written.

Except in the tutorial, every config that they read is made narrow and short. No download leaves the
process. The launch scripts run up to the command that they would start, which then runs here.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.runner import CheckpointLoader
from PIL import Image
from pycocotools.coco import COCO
from torch import nn

from mmadashift import AdaShiftResNet
from mmadashift.cli import sample_data
from mmadashift.config.reading import read_config
from mmadashift.datasets.shapes import write_shapes
from mmadashift.tasks.detection.task import Detection

from .datasets.exports import roboflow, scenes
from .sampling import slow, slow_except
from .tiny import ROOT, onnx_example, run, write_video

GUIDES = {
    "README.md": "predictions/photo_drawn.png",
    "docs/any-model.md": "predictions/photo.json",
    "docs/commands.md": "predictions/clip.jsonl",
    "docs/comparing.md": "activations/photo_backbone.layer4.2.act3.png",
    "docs/concepts.md": "work_dirs/retinanet_adashift_b_paper/epoch_12.pth",
    "docs/data.md": "work_dirs/classifier_adashift_b/best.pth",
    "docs/deployment.md": "my-detector/README.md",
    "docs/new-task.md": "work_dirs/my_pets/epoch_30.pth",
    "docs/several-gpus.md": "work_dirs/compare_retinanet_adashift_b/results.html",
    "docs/training.md": "accumulated/best.pth",
}
# CI runs these itself, to get this far.
SETUP = ("make ", "source ", "pip ")
NARROW = dict(stem_channels=4, base_channels=4)


def narrowed(node):
    for key, value in node.items():
        if isinstance(value, dict) and key != "backbone":
            narrowed(value)
        elif key.endswith("channels"):
            node[key] = [each // 16 for each in value] if isinstance(value, list) else value // 16


def shrink(cfg):
    narrowed(cfg.model)
    cfg.model.backbone.update(NARROW)
    if cfg.default_scope == "mmseg":
        cfg.model.data_preprocessor.size = (64, 64)
        next(s for s in cfg.train_dataloader.dataset.pipeline if "crop_size" in s).crop_size = (
            64,
            64,
        )
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.update(batch_size=2, num_workers=0)
        for step in (s for s in loader.dataset.pipeline if s.type in ("Resize", "RandomResize")):
            step.update(type="Resize", scale=(64, 64))
            step.pop("ratio_range", None)
        for step in (s for s in loader.dataset.pipeline if cfg.default_scope == "mmdet"):
            step.update({key: (64, 64) for key in ("size", "crop_size") if key in step})
    cfg.pop("epochs_by_data", None)
    one_epoch(cfg, cfg.train_cfg.max_epochs)


def one_epoch(cfg, in_place_of):
    cfg.default_hooks.checkpoint.filename_tmpl = f"epoch_{in_place_of}.pth"
    cfg.train_cfg.max_epochs = 1


@pytest.fixture
def small_world(projects, monkeypatch, started):
    read = Config.fromfile

    def read_small(path):
        cfg = read(path)
        if cfg.model.backbone.get("base_channels") != NARROW["base_channels"]:
            shrink(cfg)
        return cfg

    monkeypatch.setattr(Config, "fromfile", read_small)
    # The cache must neither give a full-size config nor keep a small one.
    monkeypatch.setattr("mmadashift.config.inheritance.read_published", read_config)
    monkeypatch.setattr("mmadashift.config.settings._set_epochs", one_epoch)
    monkeypatch.setattr(Detection, "set_image_size", lambda *_: None)
    stock = AdaShiftResNet(50, "relu", zero_init_residual=True, **NARROW)
    stock.fc = nn.Linear(128, 1000)
    stock.init_weights()
    for scheme in ("hf://", "torchvision://"):
        monkeypatch.setitem(CheckpointLoader._schemes, scheme, lambda *_: stock.state_dict())

    data = dict(coco="retinanet", imagenet="imagenet", pets="imagenet")
    for name, task in dict(data, KITTI_Materials="kitti_materials").items():
        shutil.copytree(projects[task].data, f"data/{name}")
    shutil.rmtree("data/pets/meta")
    roboflow(Path("data/mine"), scenes(4, 2))
    for split in ("train", "val"):
        shutil.copytree("data/KITTI_Materials/train/semantic", f"data/roads/masks/{split}")
        Path(f"data/roads/images/{split}").mkdir(parents=True)
        for image in Path("data/KITTI_Materials/train/image_2").iterdir():
            # No validation image may be a training image's copy.
            quality = 90 if split == "val" else 80
            Image.open(image).save(f"data/roads/images/{split}/{image.stem}.jpg", quality=quality)
    Path("photos").mkdir()
    for name in ("photo.jpg", "photos/photo.jpg"):
        Image.open(projects["retinanet"].val_images[0]).save(name)

    Path("clips").mkdir()
    write_video("clips/clip.mp4", projects["retinanet"], codec="mp4v")

    Path("tools").symlink_to(ROOT / "tools")
    for program in ("python", "srun"):
        Path(program).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        Path(program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHON", raising=False)


def arguments_of(command):
    if command.startswith("mmadashift "):
        return shlex.split(command, comments=True)[1:]
    words = subprocess.check_output(["bash", "-c", command], text=True).splitlines()
    script = next(i for i, word in enumerate(words) if re.fullmatch(r"tools/\w+\.py", word))
    return [Path(words[script]).stem, *words[script + 1 :], "--launcher", "none"]


@pytest.mark.parametrize(
    "page", slow_except(GUIDES, "README.md", "docs/any-model.md", "docs/new-task.md")
)
def test_a_guide_works_as_written(page, small_world):
    if page == "docs/deployment.md":
        pytest.importorskip("onnxruntime")
        assert run("train", "retinanet_adashift_b", "--work-dir", "mine") == 0
    if page == "docs/comparing.md":
        pytest.importorskip("tensorboard")
    # What the README's reader has already.
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
    follow(page, dict(model=model, train_loader=[(torch.randn(2, 3, 8, 8), None)]))
    assert Path(GUIDES[page]).is_file()


@pytest.mark.parametrize("size", ["short", slow("whole")])
def test_the_tutorial_ends_in_an_onnx_file_that_finds_the_shapes(size, monkeypatch, capsys):
    pytest.importorskip("onnxruntime")
    if size == "short":
        monkeypatch.setattr(sample_data, "write_shapes", lambda root, **_: write_shapes(root, 2, 2))
    result = follow("docs/tutorial.md", {})["result"]
    shutil.copy(result.path, "photo.jpg")
    exec(onnx_example(), found := {})
    np.testing.assert_allclose(found["boxes"][found["scores"] >= 0.3], result.boxes, atol=0.1)
    if size == "whole":
        truth = COCO("data/shapes/annotations/instances_val2017.json")
        (image,) = (i for i, each in truth.imgs.items() if each["file_name"] == result.path.name)
        names = [truth.cats[each["category_id"]]["name"] for each in truth.imgToAnns[image]]
        assert sorted(result.names) == sorted(names) != []


def follow(page, names):
    blocks = re.findall(r"```(bash|python)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    for language, block in blocks:
        if file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
        elif language == "python":
            exec(block, names)
        else:
            for command in filter(None, block.replace("\\\n", "").splitlines()):
                assert command.startswith(SETUP) or run(*arguments_of(command)) == 0, command
    return names
