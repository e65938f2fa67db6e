import math

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DATASETS, MODELS, RUNNERS

from mmadashift import AdaShiftB
from mmadashift.config.data import set_data_root

from ..tiny import TASKS, experiment


def trainable(model):
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("retinanet_adashift_b", pytest.approx(37.7e6, abs=0.1e6)),
        ("kitti_materials_relu", 31_665_236),
        ("kitti_materials_adashift_b", 31_665_236 + 25_602_472 - 25_557_032),
        ("imagenet_adashift_b", 25_602_472),
    ],
)
def test_trainable_parameters(name, count):
    assert trainable(MODELS.build(experiment(name).model)) == count


@pytest.mark.parametrize("task", TASKS)
def test_twins_differ_in_the_activation_alone(task):
    ours, twin = (experiment(f"{task}_{name}").to_dict() for name in ("adashift_b", "relu"))
    assert ours["model"]["backbone"].pop("act_cfg") == dict(type="AdaShiftB")
    assert twin["model"]["backbone"].pop("act_cfg") == dict(type="ReLU")
    assert ours == twin


@pytest.mark.parametrize(
    ("name", "sites"), [("retinanet_adashift_b", 39), ("retinanet_adashift_b_paper", 49)]
)
def test_the_two_retinanet_settings(name, sites):
    backbone = MODELS.build(experiment(name).model.backbone)
    backbone.train()
    assert sum(isinstance(module, AdaShiftB) for module in backbone.modules()) == sites
    assert not backbone.layer1[0].bn1.training
    assert not backbone.layer2[0].bn1.training
    assert backbone.layer2[0].bn1.weight.requires_grad


def learning_rates(project, epochs, batch_size, recipe=None):
    """The rate of the first parameter at each step of the whole schedule."""
    cfg = Config.fromfile(project.config)
    if recipe:
        cfg.optim_wrapper, cfg.param_scheduler = recipe.optim_wrapper, recipe.param_scheduler
    set_data_root(cfg, str(project.data))
    cfg.work_dir = "work"
    cfg.train_cfg.max_epochs = epochs
    cfg.train_dataloader.batch_size = batch_size
    runner = RUNNERS.build(cfg)
    # As in training, the loop comes first: schedules without an end take its length.
    steps = runner.train_loop.max_iters
    wrapper = runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    schedulers = runner.build_param_scheduler(cfg.param_scheduler)
    rates = []
    for _ in range(steps):
        rates.append(wrapper.optimizer.param_groups[0]["lr"])
        wrapper.step()
        for scheduler in schedulers:
            scheduler.step()
    return rates


def test_imagenet_schedule(projects):
    epochs = experiment("imagenet_adashift_b").train_cfg.max_epochs
    cosine = [1e-5 + (0.1 - 1e-5) * (1 + math.cos(math.pi * e / 120)) / 2 for e in range(120)]
    expected = [*np.linspace(1e-4, 0.1, 6)[:5], *cosine[5:], *[1e-5] * 10]
    assert learning_rates(projects["imagenet"], epochs, 4) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(
    ("name", "epochs", "first", "peak", "middle", "last"),
    [
        ("imagenet_adashift_b_300e", 300, 5e-7, 5e-3, 2.5e-3, 1e-6),
        ("imagenet_adashift_b_finetune", 30, 1e-4, 0.028, 0.015, 9.2e-5),
        ("imagenet_mobilenet_v2_adashift_ma", 240, 0.5, 0.5, 0.25, 1e-5),
        ("cifar100_adashift_b", 350, 0.1, 0.1, 0.05, 3e-6),
    ],
)
def test_other_schedules(projects, name, epochs, first, peak, middle, last):
    recipe = experiment(name)
    rates = learning_rates(projects["imagenet"], recipe.train_cfg.max_epochs, 4, recipe)
    actual = [len(rates), rates[0], max(rates), rates[epochs // 2], rates[-1]]
    assert actual == pytest.approx([epochs, first, peak, middle, last], rel=0.15)


def test_kitti_schedule(projects):
    epochs = experiment("kitti_materials_adashift_b").train_cfg.max_epochs
    step = np.arange(300 * 4)
    expected = 6e-5 * (step / 39).clip(max=1) * (1 + np.cos(np.pi * step / len(step))) / 2
    rates = learning_rates(projects["kitti_materials"], epochs, 1)
    assert rates == pytest.approx(expected.clip(min=5e-7), abs=5.1e-7)
    assert min(rates) == pytest.approx(5e-7, rel=0.01)


def test_imagenet_decays_matrices_and_filters_only():
    cfg = experiment("imagenet_adashift_b")
    for group in build_optim_wrapper(
        MODELS.build(cfg.model), cfg.optim_wrapper
    ).optimizer.param_groups:
        assert group["weight_decay"] == (1e-4 if group["params"][0].ndim > 1 else 0)


def test_every_imagenet_augmentation_runs(projects):
    pipeline = Compose(experiment("imagenet_adashift_b").train_dataloader.dataset.pipeline)
    np.random.seed(0)
    for _ in range(200):
        inputs = pipeline(dict(img_path=str(projects["imagenet"].val_images[0])))["inputs"]
        assert (inputs.shape, inputs.dtype) == ((3, 224, 224), torch.uint8)


def test_kitti_labels_are_padded_with_the_ignore_index(projects):
    cfg = experiment("kitti_materials_adashift_b")
    set_data_root(cfg, str(projects["kitti_materials"].data))
    cfg.train_dataloader.dataset.pipeline[3].scale = [(8192, 256), (8192, 256)]
    batch = pseudo_collate([DATASETS.build(cfg.train_dataloader.dataset)[0]])
    (sample,) = MODELS.build(cfg.model.data_preprocessor)(batch, training=True)["data_samples"]
    label = sample.gt_sem_seg.data
    assert label.shape == (1, 512, 512)
    assert label[:, 256:].unique().tolist() == [255]
    assert label[:, :256].unique().tolist() == [1, 2, 3, 255]
