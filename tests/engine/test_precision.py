from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook

from mmadashift.engine import precision
from mmadashift.engine.curves import read_curves
from mmadashift.engine.hooks import losses
from mmadashift.errors import InputError

from ..tiny import assert_same_weights, read_shipped, weights_of
from .running import train


@pytest.mark.each_value
@pytest.mark.parametrize("resumes", [False, True])
def test_bf16_trains_scores_and_repeats(project, capsys, resumes):
    assert project.train("--amp") == 0
    assert "mixed precision (bf16)" in capsys.readouterr().out
    mixed, full = weights_of("work/epoch_2.pth"), weights_of(project.checkpoint)
    assert not all(mixed[key].equal(full[key]) for key in full)
    assert {value.dtype for value in mixed.values()} == {value.dtype for value in full.values()}
    assert (
        project.train("--amp", *["--resume", "work/epoch_1.pth"] * resumes, work_dir="again") == 0
    )
    assert_same_weights(weights_of("again/epoch_2.pth"), mixed)
    assert project.test("work/epoch_2.pth", "--amp") == 0


def test_convolutions_run_in_bf16_and_the_loss_gets_fp32(projects):
    class Watch(Hook):
        def before_train(self, runner):
            for part in (runner.model.bbox_head.retina_reg, runner.model.bbox_head.loss_bbox):
                part.register_forward_pre_hook(
                    lambda part, x: seen.add((type(part).__name__, x[0].dtype))
                )

    seen, no_validation = set(), dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])
    train(projects["retinanet"], dict(no_validation, mixed_precision=True), hooks=[Watch()])
    assert seen == {("Conv2d", torch.bfloat16), ("L1Loss", torch.float32)}


@pytest.mark.parametrize(
    ("device", "capability", "setting", "expected"),
    [
        ("cpu", None, "gpu", "OptimWrapper"),
        ("cuda", (9, 0), "gpu", precision.BFloat16OptimWrapper),
        ("cuda", (7, 5), "gpu", "AmpOptimWrapper"),
        ("cuda", (9, 0), False, "OptimWrapper"),
    ],
)
def test_the_shipped_default_follows_the_card(monkeypatch, device, capability, setting, expected):
    cfg = read_shipped("retinanet_adashift_b")
    assert (cfg.mixed_precision, cfg.channels_last) == ("gpu", True)
    monkeypatch.setattr(precision, "get_device", lambda: device)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert precision.with_precision(cfg.optim_wrapper, setting)["type"] == expected


LONG_EPOCH = {"train_dataloader.batch_size": 1, "default_hooks.logger.interval": 3}


def test_on_a_card_the_losses_are_read_only_when_they_are_logged(projects, monkeypatch):
    class Watch(Hook):
        def after_losses(self, runner, losses):
            readings.append(list(losses))

    readings = []
    train(projects["imagenet"], LONG_EPOCH, "at_once")
    monkeypatch.setattr(losses, "would_wait", lambda value: True)
    train(projects["imagenet"], LONG_EPOCH, hooks=[Watch()])
    assert readings == [[1], [2, 3], [4], [5, 6, 7], [8]]
    assert read_curves(Path("work")).losses == read_curves(Path("at_once")).losses


def test_a_loss_that_is_read_late_still_stops_the_run_before_any_score(projects, monkeypatch):
    monkeypatch.setattr(losses, "would_wait", lambda value: True)
    options = LONG_EPOCH | {"optim_wrapper.optimizer.lr": 1e38}
    options["default_hooks.checkpoint"] = dict(by_epoch=False, interval=2)
    with pytest.raises(InputError, match="The loss is nan at step 2"):
        train(projects["imagenet"], options)
    assert not list(Path("work").glob("*.pth"))
