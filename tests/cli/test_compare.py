import csv
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from mmengine.config import Config
from mmengine.hooks import Hook
from PIL import Image

from mmadashift.analysis.comparison import execution
from mmadashift.config.comparison_lists import published_scores
from mmadashift.config.reading import read_config
from mmadashift.engine.curves import read_curves
from mmadashift.engine.hooks.curves import CurveHook

from ..engine.running import train
from ..stock import stock_config, stock_model
from ..tiny import assert_same_weights, run, weights_of

PAIR = ["--activations", "relu", "adashift-b"]


def compare(project, *options, config=None):
    return run("compare", config or project.config, *project.arguments("work"), *options)


def table():
    with Path("work/results.csv").open() as file:
        return {row["row"]: row for row in csv.DictReader(file)}


def test_each_task_gives_the_runs_and_scores_of_train(project, started):
    assert compare(project, *PAIR, "--seeds", 1) == 0
    assert_same_weights(weights_of("work/adashift-b/epoch_2.pth"), weights_of(project.checkpoint))
    planned = Config.fromfile("work/adashift-b/planned/config.py")
    assert planned.get("data_preprocessor") == project.whole_config().get("data_preprocessor")
    row = table()["adashift-b"]
    logged = next(project.checkpoint.parent.glob("*/vis_data/scalars.json")).read_text()
    scale = 100 if project.task == "retinanet" else 1
    last = json.loads(logged.splitlines()[-1])
    assert float(row["mean"]) == pytest.approx(scale * last[row["metric"]], abs=1e-2)
    assert int(row["parameters"]) > int(table()["relu"]["parameters"])
    assert int(row["flops"]) > 0
    assert row["verdict"] == "one seed cannot tell"


def test_rows_of_one_seed_share_their_batches_and_their_start(projects):
    class Watch(Hook):
        def __init__(self):
            self.batches = []

        def before_train(self, runner):
            weights = runner.model.state_dict().items()
            self.start = {k: v.clone() for k, v in weights if ".act" not in k}

        def before_train_iter(self, runner, batch_idx, data_batch=None):
            self.batches += data_batch["inputs"]

    plain, drawing = Watch(), Watch()
    for scheme, hook in (("relu", plain), ("adashift-ma-n2", drawing)):
        train(projects["kitti_materials"], {"model.backbone.act_cfg": scheme}, scheme, [hook])
    assert_same_weights(plain.start, drawing.start)
    torch.testing.assert_close(plain.batches, drawing.batches, rtol=0, atol=0)


def test_a_stock_baseline_gets_the_same_freezing(projects, tmp_path, started):
    cfg, _ = stock_config("fcos", projects, tmp_path)
    cfg.dump("stock.py")
    torch.save(stock_model(cfg).backbone.state_dict(), "start.pth")
    assert run("compare", "stock.py", *PAIR, "--seeds", 1, "--pretrained", "start.pth") == 0
    relu, adashift = (
        Config.fromfile(f"work_dirs/compare_stock/{row}/config.py") for row in PAIR[1:]
    )
    assert (relu.model.backbone.norm_eval, relu.model.backbone.stock_stages) == (True, 1)
    relu.model.backbone.act_cfg, relu.work_dir = "adashift-b", adashift.work_dir
    assert relu.to_dict() == adashift.to_dict()
    assert "matched at strength" in Path("work_dirs/compare_stock/results.csv").read_text()
    assert "start.pth" in Path("work_dirs/compare_stock/results.html").read_text("utf-8")


def test_a_row_is_the_option_and_the_control_has_the_same_sharpness(projects, started, capsys):
    project = projects["retinanet"]
    rows = {name: dict(activation=name) for name in ("adashift-b", "silu")}
    unmatched = {"model.backbone.match": False, "model.backbone.norm_eval": False}
    rows["unmatched"] = dict(activation="adashift-b", options=unmatched)
    Path("list.py").write_text(f"_base_ = {str(project.config)!r}\nrows = {rows}")
    # The frozen stages need the rule that --activation follows.
    start = ["--cfg-options", f"load_from={project.relu_checkpoint}"]
    start.append("model.backbone.stock_stages=-1")
    assert compare(project, "--seeds", 1, *start, config="list.py") == 0
    assert "another activation, unmatched: unmatched." in capsys.readouterr().out
    assert project.train("--activation", "adashift-b", *start, work_dir="option") == 0
    assert_same_weights(weights_of("work/adashift-b/epoch_2.pth"), weights_of("option/epoch_2.pth"))
    shifted, control, paper = (
        {k: v for k, v in weights_of(f"work/{row}/epoch_2.pth").items() if "sharpness" in k}
        for row in rows
    )
    assert_same_weights(shifted, control)
    assert len({float(each) for each in shifted.values()}) == len(shifted)
    assert min(paper.values()) == max(paper.values()) == 1


def test_a_list_survives_a_failure_and_continues(projects, started, capsys):
    project = projects["imagenet"]
    rows = dict(
        diverges=dict(options={"optim_wrapper.optimizer.lr": 1e38}),
        silu=dict(activation="silu", paper=12.5),
    )
    Path("list.py").write_text(f"_base_ = {str(project.config)!r}\nrows = {rows}")
    assert compare(project, "--seeds", 1, config="list.py") == 1
    out, err = capsys.readouterr()
    assert "Failed: diverges, seed 0. The loss is nan" in out
    assert "1 of 2 runs failed" in err
    assert (table()["silu"]["seeds"], table()["silu"]["paper"]) == ("1", "12.5")

    started.clear()
    assert compare(project, "--seeds", 2, "--rows", "silu", config="list.py") == 0
    assert [command[-2] for command in started] == ["work/silu.seed1"]
    assert compare(project, "--cfg-options", "train_cfg.max_epochs=3", config="list.py") == 1
    assert "other settings" in capsys.readouterr().err


def test_a_stopped_run_is_resumed(projects, started, monkeypatch, capsys):
    project, options = projects["imagenet"], ["--activations", "adashift-b", "--seeds", 1]

    with monkeypatch.context() as patch:
        before = CurveHook.before_train_iter

        def stop(self, runner, *args, **kwargs):
            if runner.iter == 3:
                os.kill(os.getpid(), signal.SIGTERM)
            before(self, runner, *args, **kwargs)

        patch.setattr(CurveHook, "before_train_iter", stop)
        assert compare(project, *options) == 1
    assert "The same command continues" in capsys.readouterr().err
    assert read_curves(Path("work/adashift-b")).share_done == 0.75
    assert compare(project, *options) == 0
    assert "resumed epoch: 1" in capsys.readouterr().out
    assert_same_weights(weights_of("work/adashift-b/epoch_2.pth"), weights_of(project.checkpoint))
    assert list(read_curves(Path("work/adashift-b")).losses) == [1, 2, 3, 4]


def test_a_run_that_another_command_holds_comes_last(projects, started, monkeypatch):
    Path("work/relu").mkdir(parents=True)
    lock = FileLock("work/relu/.lock")
    lock.acquire()
    monkeypatch.setattr(execution, "sleep", lambda seconds: lock.release())
    assert compare(projects["imagenet"], *PAIR, "--seeds", 1) == 0
    assert [command[-2] for command in started] == ["work/adashift-b", "work/relu"]


@pytest.mark.slow
def test_real_processes_run_under_torchrun(projects, capsys):
    launch = ["--launcher", "pytorch", "--launcher-args=--standalone --nproc-per-node 2"]
    assert compare(projects["imagenet"], "--activations", "silu", "--seeds", 1, *launch) == 0
    assert "GPU number: 2" in Path("work/silu/output.log").read_text()
    assert "silu, seed 0: finished" in capsys.readouterr().out


def test_a_shipped_config_finds_the_papers_scores():
    scores = published_scores(read_config("cifar100_adashift_b"))
    assert [scores[name] for name in ("relu", "silu", "adashift-ma")] == [74.4, 75.3, 77.0]
    assert published_scores(read_config("retinanet_adashift_b")) == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "needs --activations"),
        (["--activations", "relu", "relu"], "named once"),
        (["--activations", "relu", "adashift-c"], "Unknown activation scheme"),
        ([*PAIR, "--launcher-args=-n 2"], "needs a --launcher"),
        ([*PAIR, "--cfg-options", "val_dataloader=None"], "no val_dataloader"),
    ],
)
def test_wrong_options_stop_it_before_any_run(options, message, projects, started, capsys):
    assert compare(projects["imagenet"], *options) == 1
    assert message in capsys.readouterr().err
    assert not started


def test_fewer_rows_leave_the_full_report(projects, started, capsys):
    assert compare(projects["imagenet"], *PAIR, "--seeds", 1) == 0
    full = {path: path.read_bytes() for path in Path("work").glob("results.*")}
    assert compare(projects["imagenet"], "--activations", "relu", "--seeds", 1) == 0
    assert len(full) == 3
    assert all(path.read_bytes() == content for path, content in full.items())
    assert "work/reports/relu_1-seeds/results.html" in capsys.readouterr().out


@pytest.mark.parametrize("changed", ["training data", "validation data", "starting weights"])
def test_stored_scores_are_not_reported_for_other_inputs(projects, started, capsys, changed):
    project = projects["imagenet"]
    shutil.copytree(project.data, "data")
    weights = weights_of(project.relu_checkpoint)
    torch.save(weights, "start.pth")
    command = ["compare", project.config, "--data-root", "data", "--pretrained", "start.pth"]
    command += ["--activations", "relu", "--seeds", 1, "--epochs", 1]
    assert run(*command) == 0
    if changed == "training data":
        Image.new("RGB", (80, 60)).save("data/train/n2/2.JPEG")
    elif changed == "validation data":
        labels = Path("data/meta/val.txt")
        labels.write_text(labels.read_text().replace("JPEG 1", "JPEG 0"))
    else:
        weights["backbone.conv1.weight"][0, 0, 0, 0] += 1
        torch.save(weights, "start.pth")
    capsys.readouterr()
    assert run(*command) == 1
    out, err = capsys.readouterr()
    assert f"a run with other {changed}, so" in err
    assert "accuracy" not in out
