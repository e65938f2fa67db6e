"""What a run shows, and what it leaves for its user."""

import io
import json
import re
import shlex
from pathlib import Path

import pytest
import torch
from mmengine.hooks import CheckpointHook
from PIL import Image

from mmadashift.engine.hooks.curves import CurveHook
from mmadashift.engine.hooks.empty_scores import EmptyScoresHook
from mmadashift.progress import progress

from ..tiny import assert_same_weights, run, weights_of


def pasted(line):
    words = shlex.split(line)
    return run(*words[words.index("mmadashift") + 1 :])


def scoring(monkeypatch, scores):
    """Makes these the scores of the epochs."""

    def replace(self, runner, metrics):
        metrics["accuracy/top1"] = scores[runner.epoch - 1]

    monkeypatch.setattr(EmptyScoresHook, "after_val_epoch", replace)


def stopping_at(monkeypatch, step):
    before = CurveHook.before_train_iter

    def stop(self, runner, *args, **kwargs):
        if runner.iter == step:
            monkeypatch.setattr(CurveHook, "before_train_iter", before)
            raise KeyboardInterrupt
        before(self, runner, *args, **kwargs)

    monkeypatch.setattr(CurveHook, "before_train_iter", stop)


def test_a_run_is_brief_and_ends_with_a_command_that_works(project, capsys):
    assert project.train() == 0
    out = capsys.readouterr().out
    starts = "Data: |Model: |Start: random|Learning rate: |Device: |Epoch 1 of 2: step 1 of 4, loss"
    starts += r"|\| +Class |Epoch 1 of 2, validation: |Epoch 2 of 2, validation: |Best |Curves: "
    assert re.search("(?ms)^" + ".*^".join(re.split(r"(?<!\\)\|", starts)), out), out
    assert "mmengine" not in out and "\r" not in out and "Average Precision" not in out
    assert "System environment" in next(Path("work").glob("*/*.log")).read_text()
    assert Image.open("work/curves.png").size == (1000, 360)
    (best,) = Path("work").glob("best_*.pth")
    assert f", in {best}" in out
    assert pasted(out.splitlines()[-1]) == 0
    assert len(list(Path("predictions").glob("*.json"))) == 1


def test_verbose_prints_the_whole_log(projects, capsys):
    assert projects["imagenet"].train("--verbose") == 0
    out = capsys.readouterr().out
    assert all(part in out for part in ("System environment", "Epoch(val)", "To predict:"))


def test_the_table_has_each_classs_share_of_right_answers(projects, capsys):
    project = projects["imagenet"]
    checkpoint = torch.load(project.checkpoint)
    checkpoint["state_dict"]["head.fc.bias"][2] = 1e6
    torch.save(checkpoint, "always_2.pth")
    capsys.readouterr()
    assert project.test("always_2.pth") == 0
    out = capsys.readouterr().out
    assert re.findall(r"(\d\.\d+) \| +1 \|", out) == ["0.000", "0.000", "1.000", "0.000"]
    assert "Scores: accuracy/top1 25," in out


def test_a_terminal_gets_a_bar():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    for file, expected in ((Terminal(), "\rWork:  25%|"), (io.StringIO(), "Work: 1 of 4\n")):
        with progress(None, "Work", file, total=4, initial=1, delay=0):
            assert file.getvalue().startswith(expected)


def test_patience_stops_after_the_best_and_survives_a_resume(projects, monkeypatch, capsys):
    scoring(monkeypatch, [10, 30, 30, 20, 25, 90])
    stopping_at(monkeypatch, step=8)
    assert projects["imagenet"].train("--epochs", 6, "--patience", 3) == 130
    err = capsys.readouterr().err
    assert "To continue from work/epoch_4.pth" in err and "Traceback" not in err
    for _ in range(2):
        assert pasted(err.splitlines()[-1]) == 0
        out = capsys.readouterr().out
        assert "Stopped early, after step 10 of 12" in out
        assert "Best accuracy/top1: 30, in work/best_accuracy_top1_epoch_2.pth" in out


def test_a_config_without_save_best_keeps_it_and_none_does_not(projects):
    option = ["--cfg-options", "default_hooks.checkpoint.save_best=None"]
    assert projects["imagenet"].train(*option) == 0
    assert not list(Path("work").glob("best_*"))
    assert list(projects["imagenet"].checkpoint.parent.glob("best_accuracy_top1_*"))


def test_ema_saves_an_average_that_scores_as_validated(projects, monkeypatch):
    project, steps = projects["kitti_materials"], []
    key = "decode_head.conv_seg.bias"

    def watch(self, runner, **_):
        steps.append(runner.model.state_dict()[key].clone())

    options = ["--ema", "--lr", 0.01, "--pretrained", projects["imagenet"].relu_checkpoint]
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointHook, "after_train_iter", watch)
        assert project.train(*options) == 0
    average = steps[0]
    for step, value in enumerate(steps[1:], start=1):
        average = average.lerp(value, 9 / (9 + step))
    torch.testing.assert_close(weights_of("work/epoch_2.pth")[key], average)
    assert not average.equal(steps[-1])
    assert project.test("work/epoch_2.pth") == 0
    validated = next(Path("work").glob("*/vis_data/scalars.json")).read_text().splitlines()[-1]
    tested = next(Path("test").glob("*/*.json")).read_text()
    assert json.loads(tested)["mAcc"] == json.loads(validated)["mAcc"]

    stopping_at(monkeypatch, step=3)
    assert project.train(*options, work_dir="parts") == 130
    assert project.train(*options, "--resume", work_dir="parts") == 0
    assert_same_weights(weights_of("parts/epoch_2.pth"), weights_of("work/epoch_2.pth"))


@pytest.mark.parametrize("scores", [[0, 0], [0, 25]])
def test_a_run_that_never_scored_says_so(scores, projects, monkeypatch, capsys):
    scoring(monkeypatch, scores)
    assert projects["imagenet"].train() == 0
    is_said = "scored 0 in every validation, after 4 steps" in capsys.readouterr().out
    assert is_said != any(scores)
