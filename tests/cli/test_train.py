import shutil
from pathlib import Path

import pytest
import torch

from ..tiny import assert_same_weights, run, weights_of

PAPER_SETTING = ["model.backbone.stock_stages=-1", "model.backbone.norm_eval=True"]


def test_the_same_seed_gives_the_same_weights_and_another_does_not(project):
    assert project.train() == 0
    weights = weights_of("work/epoch_2.pth")
    assert_same_weights(weights, weights_of(project.checkpoint))
    assert project.train("--cfg-options", "randomness.seed=1", work_dir="other") == 0
    key = "backbone.layer4.0.act3.shift.out_norm.bias"
    assert not torch.equal(weights[key], weights_of("other/epoch_2.pth")[key])


def test_resume_continues_a_moved_run(project, capsys):
    shutil.copytree(project.checkpoint.parent, "work")
    capsys.readouterr()
    assert project.train("--resume", "--cfg-options", "train_cfg.max_epochs=3") == 0
    log = capsys.readouterr().out
    assert "Loaded work/epoch_2.pth" in log
    assert "Resuming after step 4 of 6" in log
    assert torch.load("work/epoch_3.pth")["meta"]["iter"] == 6


def test_an_earlier_run_is_not_overwritten(projects, capsys):
    project = projects["imagenet"]
    shutil.copytree(project.checkpoint.parent, "work")
    assert project.train("--cfg-options", "randomness.seed=1") == 1
    assert "Continue it with --resume" in capsys.readouterr().err
    assert Path("work/epoch_2.pth").read_bytes() == project.checkpoint.read_bytes()


def test_a_diverged_run_stops_and_saves_nothing(projects, capsys):
    assert projects["imagenet"].train("--cfg-options", "optim_wrapper.optimizer.lr=1e38") == 1
    assert "The loss is nan at step 2" in capsys.readouterr().err
    assert not list(Path("work").glob("*.pth"))


def test_resume_needs_training_state(projects, capsys):
    project = projects["imagenet"]
    torch.save(weights_of(project.checkpoint), "weights.pth")
    assert project.train("--resume", "weights.pth") == 1
    assert "no training state" in capsys.readouterr().err


def test_resume_does_not_run_stored_config_text(projects):
    project = projects["imagenet"]
    checkpoint = torch.load(project.checkpoint)
    checkpoint["meta"]["config"] = "open('touched', 'w').close()"
    torch.save(checkpoint, "edited.pth")
    assert project.train("--resume", "edited.pth") == 0
    assert not Path("touched").exists()


@pytest.mark.parametrize(("accumulated", "rate"), [(1, 0.00125), (2, 0.0025)])
def test_learning_rate_follows_the_batch(projects, capsys, accumulated, rate):
    options = [f"optim_wrapper.accumulative_counts={accumulated}", "param_scheduler=None"]
    assert projects["retinanet"].train("--no-validate", "--cfg-options", *options) == 0
    log = capsys.readouterr().out
    assert f"Learning rate: {rate} for batch size {2 * accumulated}" in log
    assert "validation:" not in log
    groups = torch.load("work/epoch_2.pth")["optimizer"]["param_groups"]
    assert groups[0]["lr"] == pytest.approx(rate)


@pytest.mark.parametrize(
    ("task", "options"), [("retinanet", PAPER_SETTING), ("kitti_materials", [])]
)
def test_an_imagenet_checkpoint_starts_the_other_tasks(projects, task, options):
    start = projects["imagenet"].checkpoint
    options = ["--cfg-options", "optim_wrapper.optimizer.lr=0", *options]
    assert projects[task].train("--pretrained", start, *options) == 0
    expected, actual = (
        {
            k: v
            for k, v in weights_of(path).items()
            if "backbone" in k and k.endswith(("weight", "bias"))
        }
        for path in (start, "work/epoch_2.pth")
    )
    assert expected["backbone.act1.shift.out_norm.bias"].any()
    assert_same_weights(actual, expected)


@pytest.mark.parametrize("route", ["pretrained", "init_cfg", "load_from"])
def test_starting_rule_on_every_route(projects, capsys, route):
    def start(source, *options, work_dir):
        flags = ["--pretrained", source] if route == "pretrained" else []
        init_cfg = "model.backbone.init_cfg"
        options += dict(
            pretrained=(),
            init_cfg=(
                f"{init_cfg}._delete_=True",
                f"{init_cfg}.type=Pretrained",
                f"{init_cfg}.checkpoint={source}",
            ),
            load_from=(f"load_from={source}",),
        )[route]
        options = ["--cfg-options", "train_cfg.max_epochs=1", *options]
        return projects["retinanet"].train(*flags, *options, work_dir=work_dir)

    relu, adashift = projects["imagenet"].relu_checkpoint, projects["imagenet"].checkpoint
    assert start(relu, work_dir="works") == 0
    frozen = "backbone.layer1.0.conv1.weight"
    assert torch.equal(weights_of("works/epoch_1.pth")[frozen], weights_of(relu)[frozen])
    assert start(relu, *PAPER_SETTING, work_dir="frozen") == 1
    assert "stock_stages=1" in capsys.readouterr().err
    assert start(adashift, work_dir="dropped") == 1
    assert "retinanet_adashift_b_paper.py" in capsys.readouterr().err


def test_load_from_needs_no_other_starting_weights(projects):
    project = projects["retinanet"]
    lines = "\nbackbone['init_cfg'] = dict(type='Pretrained', checkpoint='absent.pth')\n"
    Path("mine.py").write_text(project.config.read_text() + lines)
    options = ["--cfg-options", f"load_from={project.checkpoint}"]
    assert run("train", "mine.py", *project.arguments("work"), *options) == 0


def test_data_root_as_a_config_option_moves_the_data(capsys):
    assert run("train", "imagenet_relu", "--cfg-options", "data_root=elsewhere") == 1
    assert "missing or empty: elsewhere/train" in capsys.readouterr().err


def test_the_paper_config_asks_for_its_weights(projects, capsys):
    arguments = projects["retinanet"].arguments("work")
    assert run("train", "retinanet_adashift_b_paper", *arguments) == 1
    assert "--pretrained PATH" in capsys.readouterr().err
    assert not Path("work").exists()


@pytest.mark.parametrize(
    ("name", "layout", "address"),
    [
        ("retinanet_adashift_b", "train2017/*.jpg", "cocodataset.org"),
        ("kitti_materials_adashift_b", "train/semantic/<id>.png", "kyotovision-public"),
        ("imagenet_adashift_b", "train/<wnid>", "image-net.org"),
    ],
)
def test_missing_data_stops_before_anything_is_built(capsys, name, layout, address):
    assert run("train", name) == 1
    message = capsys.readouterr().err
    assert all(part in message for part in (layout, address, "--data-root"))
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pretrained", "absent.pth"], "no checkpoint file at absent.pth"),
        (["--pretrained", "a", "--cfg-options", "load_from=b"], "would replace the --pretrained"),
        (["--launcher", "pytorch"], "needs torchrun"),
        (["--launcher", "mpi"], "needs mpirun"),
        (["--patience", 2, "--no-validate"], "this run has none"),
        (["--cfg-options", "default_scope=mmocr"], "default_scope"),
        (["--cfg-options", "model.type.x=1"], "which has no keys"),
    ],
)
def test_bad_arguments_are_named(projects, capsys, arguments, message):
    assert projects["imagenet"].train(*arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["retinanet", "elsewhere/retinanet_adashift_b.py"])
def test_an_unknown_config_points_to_the_shipped_ones(capsys, name):
    assert run("train", name) == 1
    assert "`mmadashift list` shows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.backbone.stock_stage=1", "no option 'stock_stage'. Did you mean 'stock_stages'?"),
        ("model.backbone.act_cfg=adashift_ma", "Did you mean 'adashift-ma'?"),
        ("randomnes.seed=1", "no key 'randomnes'. Did you mean 'randomness'?"),
        ("train_cfg.max_epoch=1", "EpochBasedTrainLoop has no option 'max_epoch'"),
    ],
)
def test_a_misspelt_option_is_named(projects, capsys, option, message):
    assert projects["imagenet"].train("--cfg-options", option) == 1
    assert message in capsys.readouterr().err
