"""On resume a changed setting takes effect at the same point in the data, or is refused."""

import math
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook

from mmadashift.engine.curves import read_curves
from mmadashift.errors import InputError

from .running import Interrupt, train

# Four images, so that an epoch has 4, 2 or 1 steps. The rate is 0.1 for a batch of 256.
COSINE = {
    "param_scheduler": [dict(type="CosineAnnealingLR", convert_to_iter_based=True)],
    "train_cfg": dict(max_epochs=4, val_interval=4),
    "train_dataloader.batch_size": 2,
}
BY_STEP = COSINE | {
    "train_cfg": dict(type="IterBasedTrainLoop", max_iters=8, val_interval=99, _delete_=True),
    "train_dataloader.sampler.type": "InfiniteSampler",
    "param_scheduler": [dict(type="CosineAnnealingLR", T_max=8, end=8, by_epoch=False)],
    "default_hooks.checkpoint": dict(by_epoch=False, interval=2),
    "log_processor": dict(by_epoch=False),
}


class Watch(Hook):
    """What the optimiser really uses, and on which images."""

    def __init__(self):
        self.groups, self.images = [], []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.groups.append(dict(runner.optim_wrapper.optimizer.param_groups[0]))
        self.images += [sample.sample_idx for sample in data_batch["data_samples"]]

    @property
    def rates(self):
        return [group["lr"] for group in self.groups]


def resumed(project, options, changes, stop=4, work_dir="work"):
    train(project, options, hooks=[Interrupt(stop)])
    watch = Watch()
    start = dict(resume=True, load_from=Path("work/last_checkpoint").read_text())
    train(project, options | changes | start, work_dir, [watch])
    return watch


def cosine(peak, steps, first):
    return pytest.approx(
        [peak * (1 + math.cos(math.pi * s / steps)) / 2 for s in range(first, steps)]
    )


def test_another_rate_and_decay_take_effect_and_are_logged(projects, capsys):
    changes = {"optim_wrapper.optimizer": dict(lr=0.4, weight_decay=0.5)}
    watch = resumed(projects["imagenet"], COSINE, changes)
    assert watch.rates == cosine(0.4 / 128, 8, first=4)
    assert watch.groups[0]["weight_decay"] == 0.5
    assert "the learning rate, from 0.00078125 to 0.003125" in capsys.readouterr().out


def test_another_length_moves_the_schedule(projects):
    watch = resumed(projects["imagenet"], COSINE, {"train_cfg": dict(max_epochs=6)})
    assert watch.rates == cosine(0.1 / 128, 12, first=4)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("options", [COSINE, BY_STEP], ids=["by epoch", "by step"])
def test_another_batch_goes_on_at_the_same_image(projects, options, batch):
    whole = Watch()
    train(projects["imagenet"], options, "whole", [whole])
    changes = {"train_dataloader.batch_size": batch}
    watch = resumed(projects["imagenet"], options, changes, work_dir="new")
    assert watch.rates == cosine(0.1 * batch / 256, 16 // batch, first=8 // batch)
    assert watch.images == whole.images[8:]
    assert max(read_curves(Path("new")).losses) == 16 // batch
    assert min(read_curves(Path("new")).losses) <= 2


def test_from_the_middle_of_an_epoch_and_then_again(projects):
    project = projects["imagenet"]
    options = COSINE | {"default_hooks.checkpoint": dict(by_epoch=False, interval=3)}
    halved = options | {"train_dataloader.batch_size": 1, "resume": True}
    train(project, options, hooks=[Interrupt(3)])
    train(project, halved, hooks=[Interrupt(9), first := Watch()])
    train(project, halved, hooks=[second := Watch()])
    assert first.rates + second.rates == cosine(0.1 / 256, 16, first=6)


def test_a_rate_that_goes_by_epoch_is_moved_too(projects):
    options = COSINE | dict(param_scheduler=[dict(type="MultiStepLR", milestones=[1, 3])])
    watch = resumed(projects["imagenet"], options, {"train_dataloader.batch_size": 4})
    assert watch.rates == pytest.approx([0.1 / 64 * 0.1, 0.1 / 64 * 0.01])


def test_the_same_settings_report_no_change(projects, capsys):
    resumed(projects["imagenet"], COSINE, {})
    log = capsys.readouterr().out
    assert "Resuming after step 4 of 8" in log
    assert "Changed" not in log and "metainfo from the resumed" not in log


def test_a_best_checkpoint_resumes_at_its_place_in_the_schedule(projects, capsys):
    options = COSINE | {"train_cfg": dict(max_epochs=4, val_interval=2)}
    train(projects["imagenet"], options, hooks=[Interrupt(4)])
    start = dict(resume=True, load_from="work/best_accuracy_top1_epoch_2.pth")
    train(projects["imagenet"], options | start, hooks=[watch := Watch()])
    assert watch.rates == cosine(0.1 / 128, 8, first=4)
    assert "the optimiser starts afresh" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({}, {"randomness.seed": 5}, "the seed is 0"),
        ({}, {"optim_wrapper.optimizer": dict(type="Adam", _delete_=True)}, "optimiser is SGD"),
        ({}, {"optim_wrapper.paramwise_cfg": None}, "groups them otherwise"),
        ({}, BY_STEP, "counted in epochs"),
        (dict(custom_hooks=[dict(type="EMAHook")]), dict(custom_hooks=[]), "--ema"),
        (BY_STEP, {"train_dataloader.batch_size": 4}, r"write over .*work/iter_4\.pth"),
    ],
)
def test_what_cannot_change_is_refused_by_name(projects, before, after, message):
    with pytest.raises(InputError, match=message):
        resumed(projects["imagenet"], COSINE | before, after)
    assert torch.load(Path("work/last_checkpoint").read_text())["meta"]["iter"] == 4
