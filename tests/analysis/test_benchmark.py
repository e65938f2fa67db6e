import json
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from mmengine.registry import MODELS
from mmengine.runner import Runner
from PIL import Image

from mmadashift.analysis.benchmark.report import summarise
from mmadashift.analysis.benchmark.timing import Timing
from mmadashift.backbones.stock_configs import stock_counterpart

from ..sampling import slow
from ..tiny import experiment, read_shipped, run

QUICK = ["--rounds", 2, "--variants", "plain", "fused"]


def training_rows():
    (path,) = Path("work_dirs/benchmark").glob("*.json")
    assert Image.open(path.with_suffix(".png")).width > 0
    rows = json.loads(path.read_text())["rows"]
    assert all(len(row["seconds"]) == 2 for row in rows)
    return {row["variant"]: row for row in rows if row["phase"] == "training"}


def test_speed_is_the_median_of_paired_ratios():
    results = [
        Timing("stock", "training", [1, 2, 9], 10),
        Timing("fused", "training", [2, 1, 3], 12),
    ]
    _, row = summarise(results, 8, dict(training=0.5))
    figures = [row[key] for key in ("speed", "images_per_second", "memory", "bandwidth_share")]
    assert figures == [2, 4, 1.2, 0.25]


@pytest.mark.parametrize(
    ("name", "stock"),
    [
        ("retinanet_adashift_b", "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"),
        ("imagenet_adashift_b", "mmpretrain::resnet/resnet50_8xb32_in1k.py"),
        slow(
            "imagenet_convnext_tiny_adashift_x",
            "mmpretrain::convnext/convnext-tiny_32xb128_in1k.py",
        ),
    ],
)
def test_the_baseline_is_the_librarys_own_backbone_with_its_freezing(name, stock):
    cfg = experiment(name)
    built = []
    for config in (
        stock_counterpart(cfg.model, cfg.default_scope),
        read_shipped(stock).model.backbone,
    ):
        backbone = MODELS.build({**config, "init_cfg": None})
        backbone.train()
        modules = [(type(each), each.training) for each in list(backbone.modules())[1:]]
        parameters = [(n, p.shape, p.requires_grad) for n, p in backbone.named_parameters()]
        built.append((type(backbone).forward, modules, parameters))
    assert built[0] == built[1]


def test_a_fused_site_saves_its_inputs_and_little_more(capsys):
    pytest.importorskip("numba")
    assert run("benchmark", "--site", 2, 8, 64, 64, "--shortcut", *QUICK) == 0
    maps = {name: row["saved_bytes"] / (4 * 2**16) for name, row in training_rows().items()}
    assert maps == pytest.approx(dict(stock=2, plain=3, fused=2), abs=0.01)
    assert "of copy speed" in capsys.readouterr().out


def test_a_config_of_each_task(project):
    pytest.importorskip("numba")
    assert run("benchmark", project.config, "--size", 128, 160, "--batch-size", 2, *QUICK) == 0
    rows = training_rows()
    assert rows["fused"]["memory"] < 1.08 < rows["plain"]["memory"]


def test_an_activation_without_a_kernel_has_no_fused_row():
    assert run("benchmark", "--site", 2, 8, 4, 4, "--activation", "smu", *QUICK) == 0
    assert list(training_rows()) == ["stock", "plain"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a config or --site"),
        (["imagenet_relu", "--shortcut"], "is for --site"),
        (["--site", 1, 1, 1, 1, "--size", 2, 2], "are for a config"),
        (["--site", 2, 4, 3, 3, "--activation", "iieu-b"], "Benchmark a config"),
        (["--site", 2, 4, 3, 3, "--activation", "adashift"], "Did you mean"),
    ],
)
def test_bad_arguments_are_named(arguments, message, capsys):
    assert run("benchmark", *arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.each_value
@pytest.mark.parametrize("workers", [0, 1])
def test_the_whole_loop_is_timed_beside_the_stock_runner(project, workers, capsys, monkeypatch):
    trained, train = [], Runner.train
    monkeypatch.setattr(Runner, "train", lambda runner: trained.append(runner) or train(runner))
    options = ["--seconds", 0.01, "--cfg-options", f"train_dataloader.num_workers={workers}"]
    assert run("benchmark", project.config, "--loop", "--data-root", project.data, *options) == 0
    assert "stock, AMP" in capsys.readouterr().out
    (path,) = Path("work_dirs/benchmark").glob("*_loop_batch2.json")
    stock, _, ours, _ = rows = json.loads(path.read_text())["rows"]
    assert all(0 < row["loader"] < row["step"] and row["launches"] > 0 for row in rows)
    # Before torch 2.6 our AdamW is not fused, and on a CPU its reading of each step count shows.
    has_plain_adamw = project.task == "kitti_materials" and torch.__version__ < "2.6"
    assert ours["waits"] < stock["waits"] or has_plain_adamw
    # The plain path has more operators than BatchNorm and ReLU.
    assert ours["launches"] < stock["launches"] or not find_spec("numba")
    for runner in trained:
        packages = {type(each).__module__.partition(".")[0] for each in runner.model.modules()}
        assert ("mmadashift" in packages) == (type(runner) is not Runner)
    assert len(trained) == 4


@pytest.mark.parametrize("flags", [["--loop", "--dtype", "bf16"], ["--data-root", "."]])
def test_the_loop_and_the_model_have_their_own_flags(flags, capsys):
    assert run("benchmark", "retinanet_adashift_b", *flags) == 1
    assert "for --loop" in capsys.readouterr().err
