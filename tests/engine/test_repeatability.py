from contextlib import nullcontext

import pytest
import torch
from mmengine.hooks import Hook

from mmadashift.datasets.checked import CheckedFiles
from mmadashift.ops.fused.dispatch import fused_kernels

from ..tiny import assert_same_weights, weights_of
from .running import Interrupt, train

MIXUP = dict(augments=[dict(type="Mixup", alpha=1.0), dict(type="CutMix", alpha=1.0)])


def noisy(project, **options):
    """Adds drop-path, and for the classifier mixup, to the recipe's augmentation."""
    options |= {"model.backbone.drop_path_rate": 0.3, "train_cfg.max_epochs": 3}
    if project.task == "imagenet":
        options |= {"model.train_cfg": MIXUP, "data_preprocessor.num_classes": 1000}
    return options


def by_iteration(options, sampler, max_iters=7, interval=3):
    del options["train_cfg.max_epochs"]
    loop = dict(type="IterBasedTrainLoop", max_iters=max_iters, val_interval=interval)
    return options | {
        "train_cfg": dict(loop, _delete_=True),
        "train_dataloader.sampler.type": sampler,
        "param_scheduler": [dict(type="LinearLR", start_factor=0.01, by_epoch=False)],
        "default_hooks.checkpoint": dict(by_epoch=False, interval=interval),
        "log_processor": dict(by_epoch=False),
    }


def assert_same_run(actual, expected):
    assert_same_weights(actual[0], expected[0])
    assert actual[1] == expected[1] != {}


def assert_resumes_exactly(project, options, step):
    expected = train(project, options, "whole")
    train(project, options, "parts", [Interrupt(step)])
    assert_same_run(train(project, options | dict(resume=True), "parts"), expected)


@pytest.mark.each_value
@pytest.mark.parametrize("fused", [True, False])
def test_the_number_of_workers_changes_nothing(project, fused, request):
    if fused:
        request.getfixturevalue("on_kernels")
    with nullcontext() if fused else fused_kernels(False):
        runs = [
            train(project, noisy(project) | {"train_dataloader.num_workers": workers}, f"{workers}")
            for workers in (0, 2)
        ]
    assert_same_run(*runs)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_each_epoch_and_seed_has_new_augmentations(projects, workers, persistent):
    class Record(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            seen.extend(image.numpy().tobytes() for image in data_batch["inputs"])

    seen = []
    loader = dict(num_workers=workers, persistent_workers=persistent, sampler=dict(shuffle=False))
    for seed in (0, 1):
        options = {"train_dataloader": loader, "randomness.seed": seed}
        train(projects["imagenet"], options, f"{seed}", [Record()])
    assert len(set(seen)) == len(seen) == 16


def test_resume_by_epoch(project):
    assert_resumes_exactly(project, noisy(project) | {"train_dataloader.num_workers": 2}, step=3)


@pytest.mark.each_value
@pytest.mark.parametrize("sampler", ["InfiniteSampler", "DefaultSampler"])
def test_resume_by_iteration(project, sampler):
    workers = {"train_dataloader.num_workers": 2 * (sampler == "InfiniteSampler")}
    assert_resumes_exactly(project, by_iteration(noisy(project), sampler) | workers, step=5)


@pytest.mark.parametrize(
    "options",
    [
        {"default_hooks.checkpoint": dict(by_epoch=False, interval=3)},
        {"default_hooks.checkpoint": dict(by_epoch=False, interval=2)},
        {"optim_wrapper.accumulative_counts": 3},
        {"custom_hooks": [dict(type="EMAHook", momentum=0.3)]},
        {"model.backbone.act_cfg": "fractional-swish"},
        {
            "model.backbone.act_cfg": "pwlu",
            "train_cfg.max_epochs": 15,
            "train_cfg.val_interval": 15,
        },
    ],
    ids=["within an epoch", "at an epoch's last step", "accumulating", "EMA", "orders", "PWLU"],
)
def test_resume_with_other_state(projects, options):
    assert_resumes_exactly(projects["imagenet"], noisy(projects["imagenet"]) | options, step=3)


def test_a_run_without_a_seed_resumes_with_the_one_it_drew(projects):
    project, options = projects["imagenet"], {"randomness.seed": None}
    train(project, options, "parts", [Interrupt(3)])
    drawn = {"randomness.seed": torch.load("parts/epoch_1.pth")["meta"]["seed"]}
    assert_same_run(train(project, options | dict(resume=True), "parts"), train(project, drawn))


def test_a_run_stopped_in_its_last_validation_still_reports_it(projects):
    class InterruptValidation(Hook):
        def before_val(self, runner):
            if runner.epoch == 2:
                raise KeyboardInterrupt

    project = projects["kitti_materials"]
    train(project, hooks=[InterruptValidation()])
    assert_same_run(train(project, dict(resume=True)), train(project, work_dir="whole"))


def test_resuming_at_step_10000_loads_none_of_the_skipped_samples(projects, monkeypatch):
    project = projects["imagenet"]
    options = by_iteration(noisy(project), "InfiniteSampler", max_iters=1)
    train(project, options)
    checkpoint = torch.load("work/iter_1.pth")
    checkpoint["meta"]["iter"] = 10_000
    torch.save(checkpoint, "work/iter_1.pth")

    loaded, load = [], CheckedFiles.prepare_data
    monkeypatch.setattr(
        CheckedFiles, "prepare_data", lambda self, i: loaded.append(i) or load(self, i)
    )
    no_validation = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])
    options["train_cfg"]["max_iters"] = 10_002
    train(project, options | no_validation | dict(resume=True))
    assert len(loaded) == 4
    assert weights_of("work/iter_10002.pth")


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [["--no-amp"], ["--amp"]])
def test_cuda_runs_repeat(project, flags):
    for work_dir in "ab":
        assert project.train(*flags, work_dir=work_dir) == 0
    assert_same_weights(weights_of("a/epoch_2.pth"), weights_of("b/epoch_2.pth"))


def test_the_trial_validation_changes_no_weight(projects):
    project = projects["kitti_materials"]
    start = dict(load_from=str(project.relu_checkpoint))
    without = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])
    assert_same_weights(train(project, start)[0], train(project, start | without, "without")[0])
