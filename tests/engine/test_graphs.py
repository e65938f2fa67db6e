"""Whole runs on the stand-in card, each compared with the same run without graphs."""

import logging
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import MODELS
from torch import nn

import mmadashift
from mmadashift.engine.stepping import inference, replays

from ..tiny import assert_same_weights, run
from .running import Interrupt, build_runner, train
from .test_repeatability import assert_same_run, by_iteration, noisy

EAGER = dict(cuda_graphs=False)
LONGER = {"train_cfg.max_epochs": 4, "train_cfg.val_interval": 4}


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "mmadashift")
    return caplog


def same_with_graphs(project, options, hooks=lambda: ()):
    """Returns the weights."""
    expected = train(project, options | EAGER, "eager", hooks())
    assert_same_run(train(project, options, "graphs", hooks()), expected)
    return expected[0]


class Losses(Hook):
    def __init__(self):
        self.outputs = []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.outputs.append(outputs)


def test_a_run_with_graphs_equals_one_without_and_a_resumed_one(project, card, said):
    options, watches = (
        noisy(project) | LONGER | {"train_dataloader.num_workers": 1},
        [Losses(), Losses()],
    )
    expected = train(project, options | EAGER, "eager", watches[:1])
    assert not card.captures
    assert_same_run(train(project, options, "graphs", watches[1:]), expected)
    assert "Step: a batched loss, replayed as CUDA graphs." in said.text
    assert "Steps replayed: 6 of 8. CUDA graphs captured: 1." in said.text
    # Each step's outputs are its own, and not the graph's memory.
    torch.testing.assert_close(watches[1].outputs, watches[0].outputs, rtol=0, atol=0)
    train(project, options, "parts", [Interrupt(3)])
    assert_same_run(train(project, options | dict(resume=True), "parts"), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"optim_wrapper.accumulative_counts": 3},
        {"custom_hooks": [dict(type="EMAHook", momentum=0.3)]},
        {"optim_wrapper.clip_grad": dict(max_norm=0.1)},
        {"mixed_precision": True},
        {"model.backbone.act_cfg": "pwlu", "train_cfg.max_epochs": 15},
        {"model.backbone.act_cfg": "adashift-hyb"},
        {"model.backbone.with_cp": True, "model.backbone.drop_path_rate": 0},
        {"train_dataloader.batch_size": 3},
    ],
    ids=["accumulating", "EMA", "clipping", "bf16", "PWLU", "Hyb", "recomputing", "a single image"],
)
def test_other_settings(projects, card, options):
    same_with_graphs(projects["imagenet"], noisy(projects["imagenet"]) | LONGER | options)
    assert card.replays > card.captures > 0


def test_a_loop_that_counts_steps(projects, card):
    project = projects["kitti_materials"]
    same_with_graphs(project, by_iteration(noisy(project), "InfiniteSampler"))
    assert (card.captures, card.replays) == (1, 6)


def test_layers_are_matched_before_the_capture(projects, card):
    project = projects["kitti_materials"]
    weights = same_with_graphs(project, LONGER | dict(load_from=str(project.relu_checkpoint)))
    assert card.replays > 1 != weights["backbone.act1.sharpness"] > 0


def test_the_shifts_are_logged_from_a_replay(projects, card):
    logs = []
    for name, options in dict(eager=EAGER, graphs={}).items():
        train(projects["imagenet"], LONGER | options | {"default_hooks.logger.interval": 1}, name)
        (file,) = Path(name).glob("*/vis_data/scalars.json")
        logs.append([line for line in file.read_text().splitlines() if "shift/" in line])
    assert logs[0] == logs[1]
    assert (len(set(logs[1])), card.replays) == (8, 7)


def freeze(model):
    model.backbone.conv1.weight.requires_grad_(False)


def move(model):
    model.head.fc.weight.data = 0.5 * model.head.fc.weight.data


CHANGES = dict(
    number=lambda model: setattr(model.head.loss_module, "loss_weight", 3.0),
    mode=lambda model: model.backbone.bn1.eval(),
    frozen=freeze,
    moved=move,
    module=lambda model: setattr(model.backbone, "maxpool", nn.AvgPool2d(3, 2, 1)),
    in_a_list=lambda model: setattr(
        model.data_preprocessor.batch_augments.augments[0], "alpha", 9.0
    ),
    no_mixing=lambda model: setattr(model.data_preprocessor, "batch_augments", None),
    weighted=lambda model: setattr(model.head.loss_module.ce, "class_weight", [2.0] * 1000),
    watched=lambda model: model.backbone.register_forward_hook(
        lambda module, x, y: tuple(each * random.random() for each in y)
    ),
    gradient=lambda model: model.head.fc.bias.register_hook(lambda g: g * random.random()),
)


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_hook_changes_in_the_model_takes_effect(projects, card, change):
    class Change(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            if runner.iter == 4:
                CHANGES[change](runner.model)

    project = projects["imagenet"]
    weights = same_with_graphs(project, noisy(project) | LONGER, lambda: [Change()])
    assert card.replays > 2
    unchanged = train(project, noisy(project) | LONGER | EAGER)[0]
    assert not weights["head.fc.weight"].equal(unchanged["head.fc.weight"])


class Odd(nn.Module):
    """A neck with a habit that a graph cannot have."""

    factor = 1.0

    def __init__(self, habit):
        super().__init__()
        self.habit, self.calls = habit, 0

    def forward(self, features):
        pooled = features[-1].mean((2, 3))
        self.calls += self.habit == "counts"
        factors = dict(
            waits=lambda: 1 / pooled.abs().max().item(),
            draws=lambda: np.random.rand(),
            counts=lambda: 1 / self.calls,
            hides=lambda: Odd.factor,
        )
        return (pooled * factors[self.habit](),)


MODELS.register_module(module=Odd, force=True)


def odd_neck(habit):
    return LONGER | {"model.neck": dict(_delete_=True, type="Odd", habit=habit)}


@pytest.mark.parametrize(
    ("habit", "reason"), [("waits", "waits for the card"), ("draws", "random numbers on the host")]
)
def test_a_model_that_cannot_be_captured_goes_on_and_says_why(projects, card, said, habit, reason):
    same_with_graphs(projects["imagenet"], odd_neck(habit))
    (warning,) = (each.message for each in said.records if each.levelno == logging.WARNING)
    assert warning.startswith("Training goes on without CUDA graphs, since the capture failed")
    assert reason in warning


def test_a_model_that_counts_its_calls_is_never_replayed(projects, card):
    same_with_graphs(projects["imagenet"], odd_neck("counts"))
    assert not card.captures


def test_a_later_check_finds_what_changed_unseen(projects, card, said, monkeypatch):
    class Change(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            monkeypatch.setattr(Odd, "factor", 1.0 if runner.iter < 4 else 2.0)

    monkeypatch.setattr(replays, "CHECK_INTERVAL", 5)
    same_with_graphs(projects["imagenet"], odd_neck("hides"), lambda: [Change()])
    assert "since a replay differed from an eager call" in said.text


def test_a_replay_that_is_off_by_one_bit_is_not_used(projects, card, said, monkeypatch):
    def capture(function, honest=card.capture):
        replay, outputs, size = honest(function)
        loss = outputs[0]["loss"]
        return lambda: (replay(), loss.copy_(loss.nextafter(loss + 1))), outputs, size

    monkeypatch.setattr(card, "capture", capture)
    same_with_graphs(projects["imagenet"], LONGER)
    assert card.replays == 1
    assert "since a replay differed from an eager call" in said.text


@pytest.mark.parametrize("failing_call", [3, 4, 5, 6])
def test_when_memory_runs_out_the_step_is_taken_again_without_graphs(
    projects, card, said, failing_call
):
    """The calls are a step of each of two shapes, and then a capture and a check of each."""
    options = LONGER | {"train_dataloader.batch_size": 3, "optim_wrapper.accumulative_counts": 3}
    expected = train(projects["imagenet"], options | EAGER, "eager")
    runner, calls = build_runner(projects["imagenet"], options), []
    parse = runner.model.parse_losses

    def parse_or_fail(self, losses):
        calls.append(1)
        if len(calls) == failing_call:
            raise torch.cuda.OutOfMemoryError
        return parse(losses)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(runner.model), "parse_losses", parse_or_fail)
        assert_same_weights(runner.train().state_dict(), expected[0])
    assert "since they need more memory than the card has" in said.text


@pytest.mark.parametrize(("most", "size", "captures"), [(64, 0, 2), (1, 0, 1), (64, 4 * 10**11, 1)])
def test_the_graphs_are_bounded_in_number_and_memory(
    projects, card, monkeypatch, most, size, captures
):
    monkeypatch.setattr(replays, "MOST_GRAPHS", most)
    card.bytes_per_graph = size
    same_with_graphs(projects["imagenet"], LONGER | {"train_dataloader.batch_size": 3})
    assert card.captures == captures


def test_prediction_replays_a_size_that_recurs(project, card, monkeypatch):
    monkeypatch.setattr(inference, "_PATIENCE", 2)
    rng = np.random.default_rng(0)
    frames = [rng.integers(0, 256, (48, 80, 3), np.uint8) for _ in range(6)]
    eager, model = (mmadashift.load(project.checkpoint, cuda_graphs=on) for on in (False, True))
    card.captures = card.replays = 0
    for scale in (1, 0.5):
        for each in (eager, model):
            each.module.backbone.conv1.weight.data.mul_(scale)
        results = [[m.predict(frame).to_dict() for frame in frames] for m in (eager, model)]
        assert results[0] == results[1]
    assert (card.captures, card.replays) == (1, 10)
    assert "extract_feat" not in vars(model.module)


@pytest.mark.gpu
@pytest.mark.parametrize("mixed", [False, True])
def test_on_a_card(project, said, mixed):
    same_with_graphs(project, noisy(project) | LONGER | dict(mixed_precision=mixed))
    assert "Steps replayed: 6 of 8." in said.text


@pytest.mark.gpu
@pytest.mark.parametrize("habit", ["waits", "draws"])
def test_a_failed_capture_leaves_a_card_usable(projects, said, habit):
    same_with_graphs(projects["imagenet"], odd_neck(habit) | {"model.backbone.drop_path_rate": 0.3})
    assert "since the capture failed" in said.text


def test_verify_compares_a_run_without_graphs_too(projects, card, capsys):
    project = projects["retinanet"]
    assert run("verify", project.config, "--data-root", project.data, "--steps", 4) == 0
    assert "without CUDA graphs, of which the first run captured 1" in capsys.readouterr().out


def test_one_flag_turns_them_off(projects, card, capsys):
    assert projects["imagenet"].train("--no-graphs") == 0
    assert "Step: a batched loss, without CUDA graphs, since they are" in capsys.readouterr().out
    assert not card.captures
