"""Whole runs of the three tasks with the other activations and backbones."""

import pytest
import torch

from ..tiny import weights_of
from .running import build_runner, train


def convnext():
    arch = dict(depths=[1, 1, 1, 1], channels=[16, 32, 64, 128])
    maps = dict(out_indices=(0, 1, 2, 3), gap_before_final_norm=False)
    return dict(_delete_=True, type="AdaShiftConvNeXt", arch=arch, **maps)


@pytest.mark.each_value
@pytest.mark.parametrize("task", ["retinanet", "kitti_materials"])
@pytest.mark.parametrize(
    "backbone", [dict(act_cfg="adashift-ma"), dict(act_cfg="adashift-hyb"), convnext()]
)
def test_dense_tasks_train_their_shifts(projects, task, backbone):
    model = build_runner(projects[task], {"model.backbone": backbone}).train()
    shifts = [p for name, p in model.named_parameters() if name.endswith("shift.out_norm.bias")]
    assert shifts
    assert all(bias.isfinite().all() and bias.any() for bias in shifts)


@pytest.mark.parametrize(
    ("scheme", "decayed"),
    [
        ("meta-acon", set()),
        ("fractional-swish", set()),
        ("pwlu", set()),
        ("iieu-b", {"bound"}),
    ],
)
def test_weight_decay_of_the_baselines_under_every_recipe(project, scheme, decayed):
    runner = build_runner(project, {"model.backbone.act_cfg": scheme})
    groups = runner.build_optim_wrapper(runner.optim_wrapper).optimizer.param_groups
    decay = {id(p): group["weight_decay"] for group in groups for p in group["params"]}
    block = runner.model.backbone.layer3[0]
    assert list(block.act2.parameters())
    assert {name for name, p in block.act2.named_parameters() if decay[id(p)]} == decayed
    assert decay[id(block.conv2.weight)] > 0


def test_imagenet_decays_projections_and_nothing_else_of_adashift(projects):
    runner = build_runner(projects["imagenet"], {"model.backbone.act_cfg": "adashift-hyb"})
    groups = runner.build_optim_wrapper(runner.optim_wrapper).optimizer.param_groups
    decayed = {id(p) for group in groups if group["weight_decay"] for p in group["params"]}
    block = runner.model.backbone.layer3[0]
    names = {n for n, p in block.named_parameters() if n.startswith("act") and id(p) in decayed}
    assert names == {"act1.shift.projection.weight", "act2.shift.projection.weight"}


def test_pwlu_waits_then_aligns_once_and_learns(projects):
    project = projects["imagenet"]
    options = ["model.backbone.act_cfg=pwlu", "default_hooks.checkpoint.max_keep_ckpts=-1"]
    assert project.train("--cfg-options", *options, "train_cfg.max_epochs=10") == 0
    waiting, aligned, last = (weights_of(f"work/epoch_{epoch}.pth") for epoch in (1, 2, 10))
    site = "backbone.layer1.0.act3"
    assert waiting[f"{site}.right"].unique().tolist() == [3]
    expected = waiting[f"{site}.running_mean"] + 3 * waiting[f"{site}.running_std"]
    torch.testing.assert_close(aligned[f"{site}.right"], expected, atol=0.01, rtol=0)
    assert not torch.equal(last[f"{site}.heights"], aligned[f"{site}.heights"])

    options += ["load_from=work/epoch_10.pth", "optim_wrapper.optimizer.lr=0"]
    assert project.train("--cfg-options", *options, work_dir="again") == 0
    assert torch.equal(weights_of("again/epoch_2.pth")[f"{site}.heights"], last[f"{site}.heights"])


def test_channels_last_reaches_the_weights(projects):
    options = {"train_cfg.max_epochs": 1, "channels_last": True}
    turned, _ = train(projects["imagenet"], options, "turned")
    weight = turned["backbone.layer1.0.conv2.weight"]
    assert weight.is_contiguous(memory_format=torch.channels_last) and not weight.is_contiguous()


def test_a_model_that_torch_would_crash_on_stays_nchw(projects):
    options = {"model.backbone.base_channels": 1, "model.head.in_channels": 32}
    weights, _ = train(projects["imagenet"], options | {"train_cfg.max_epochs": 1})
    assert weights["backbone.conv1.weight"].is_contiguous()
