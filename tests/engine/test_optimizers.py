import copy

import pytest
import torch
from mmengine.hooks import Hook
from mmpretrain.engine import Lamb as LibraryLamb
from torch import nn

from mmadashift.datasets.random_state import seed_host
from mmadashift.engine.optimizers.fused import guard_fused_steps, with_fused_optimizer
from mmadashift.engine.optimizers.groups import MergedGroups
from mmadashift.engine.optimizers.lamb import Lamb

from .running import Interrupt, build_runner, train

has_fused = pytest.mark.skipif(torch.__version__ < "2.6", reason="needs torch's fused optimisers")


def twins(ours, theirs, **options):
    """Two optimisers on equal parameters, with a group for each."""
    shapes = [(4, 3, 3, 3), (4,), (2, 4, 1, 1), (2,), (5,)]
    parameters = [nn.Parameter(torch.randn(shape) * (shape != (2,))) for shape in shapes]
    parameters[0].data = parameters[0].data.to(memory_format=torch.channels_last)
    groups = [dict(params=[p], weight_decay=0.1 * (p.ndim > 1)) for p in parameters]
    return [kind(copy.deepcopy(groups), **options) for kind in (ours, theirs)]


def parameters_of(optimizer):
    return sorted((p for g in optimizer.param_groups for p in g["params"]), key=lambda p: p.shape)


def take_steps(optimizers, steps=4):
    """The last parameter starts to learn late. The gradients are NCHW."""
    for step in range(steps):
        for same in zip(*map(parameters_of, optimizers), strict=True):
            gradient = torch.randn(same[0].shape) * 0.2**step
            for each in same:
                each.grad = None if each.shape == (5,) and step < 2 else gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(*map(parameters_of, optimizers))


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(bias_correction=False, grad_averaging=False, betas=(0.5, 0.9)),
        dict(trust_clip=True, always_adapt=True, max_grad_norm=3.0, eps=1e-3),
    ],
)
def test_our_lamb_is_mmpretrains(options):
    ours, theirs = twins(Lamb, LibraryLamb, lr=0.1, **options)
    groups = MergedGroups(ours)
    take_steps([ours, theirs])
    saved, expected = groups.as_written(ours.state_dict()), theirs.state_dict()
    torch.testing.assert_close(saved["state"], expected["state"])
    assert saved["param_groups"] == expected["param_groups"]


@has_fused
@pytest.mark.parametrize(
    "options", [dict(type="SGD", momentum=0.9, nesterov=True), dict(type="AdamW", amsgrad=True)]
)
def test_a_merged_and_fused_optimiser_continues_the_plain_one(options):
    assert with_fused_optimizer(dict(optimizer=options), nn.Linear(1, 1))["optimizer"]["fused"]
    options = dict(options, lr=0.1)
    kind = getattr(torch.optim, options.pop("type"))
    ours, theirs = twins(lambda *a, **k: kind(*a, **k, fused=True), kind, **options)
    guard_fused_steps(ours)
    groups = MergedGroups(ours)
    assert len(ours.param_groups) == 2
    take_steps([ours, theirs])

    saved = copy.deepcopy(theirs.state_dict())
    for state in saved["state"].values():
        state.update({name: values.contiguous() for name, values in state.items()})
    for group in saved["param_groups"]:
        group["fused"] = True
    ours.state.clear()
    ours.load_state_dict(groups.as_merged(saved))
    take_steps([ours, theirs])


@pytest.mark.parametrize("own", [dict(foreach=True), dict(fused=False), dict(dampening=0.5)])
def test_a_configs_own_choice_stays(own):
    wrapper = dict(optimizer=dict(type="SGD", **own))
    assert with_fused_optimizer(wrapper, nn.Linear(1, 1)) == wrapper


def test_a_resumed_run_may_merge_its_groups_otherwise(projects):
    class Count(Hook):
        def before_train(self, runner):
            optimizer, head = runner.optim_wrapper.optimizer, runner.model.head.fc.weight
            seen.append((len(optimizer.param_groups), optimizer.state[head].get("momentum_buffer")))
            raise KeyboardInterrupt

    seen, project = [], projects["imagenet"]
    train(project, hooks=[Interrupt(2)])
    saved = torch.load("work/epoch_1.pth")["optimizer"]
    assert all(len(group["params"]) == 1 for group in saved["param_groups"])
    for change in ({}, {"optim_wrapper.optimizer.weight_decay": 0}):
        train(project, change | dict(resume=True), hooks=[Count()])
    assert [count for count, _ in seen] == [2, 1]
    for _, momentum in seen:
        assert momentum.equal(saved["state"][len(saved["state"]) - 2]["momentum_buffer"])


def test_rates_that_are_listed_by_group_keep_the_groups(projects):
    runner = build_runner(projects["imagenet"])
    count = len(list(runner.model.parameters()))
    cycle = dict(type="OneCycleLR", eta_max=[0.1] * (count + 1), total_steps=4, by_epoch=False)
    runner = build_runner(projects["imagenet"], dict(param_scheduler=[cycle]))
    runner.train()
    assert len(runner.optim_wrapper.optimizer.param_groups) == count


class SameSteps(Hook):
    """Gives any runner the same batches and draws."""

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        seed_host(runner.iter)
        loader = runner.train_dataloader
        data_batch.update(loader.collate_fn([loader.dataset[at] for at in (batch_idx, 3)]))


def test_a_run_takes_the_stock_runners_steps(project):
    """With accumulation and clipping, and apart from rounding."""
    optimizer = dict(_delete_=True, type="SGD", lr=0.05, momentum=0.9, weight_decay=0.1)
    options = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator", "param_scheduler"])
    options |= {"train_dataloader.persistent_workers": False, "channels_last": False}
    options |= {"auto_scale_lr.enable": False, "default_hooks.checkpoint.save_best": None}
    options["optim_wrapper"] = dict(
        optimizer=optimizer, accumulative_counts=3, clip_grad=dict(max_norm=1)
    )
    # The quick transforms round otherwise.
    options["train_dataloader.dataset.pipeline"] = (
        [
            step
            for step in project.whole_config().train_dataloader.dataset.pipeline
            if "GaussianBlur" not in step.type
        ]
        if project.task != "imagenet"
        else [dict(type="LoadImageFromFile"), dict(type="PackInputs")]
    )
    runs = []
    for kind in ("AdaShiftRunner", "Runner"):
        runner = build_runner(project, options | dict(runner_type=kind), kind, [SameSteps()])
        weights = runner.train().state_dict()
        runs.append((weights, runner.message_hub.get_scalar("train/grad_norm").data[0]))
    assert len(runs[0][1]) == 2
    torch.testing.assert_close(*runs, rtol=1e-3, atol=1e-4)
