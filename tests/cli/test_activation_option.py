"""--activation on the three libraries' own configs."""

import copy
import json
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, init_default_scope
from pycocotools import mask as coco_masks

from mmadashift.backbones.stock_configs import counterpart
from mmadashift.config.activation import choose_activation
from mmadashift.config.frozen_stages import adapt_to_start
from mmadashift.config.reading import find_config

from ..backbones.comparing import assert_same_outputs
from ..sampling import slow_except
from ..stock import CONFIGS, stock_config, stock_model
from ..tiny import assert_same_weights, run, weights_of

B = ["--activation", "adashift-b"]


def prepare(name, projects, folder):
    """Writes stock.py, and start.pth with stock weights for its backbone."""
    cfg, project = stock_config(name, projects, folder)
    cfg.dump("stock.py")
    torch.save(stock_model(cfg).backbone.state_dict(), "start.pth")
    return project


def train(*options, work_dir="work", start="start.pth"):
    return run("train", "stock.py", "--pretrained", start, "--work-dir", work_dir, *options)


@pytest.mark.parametrize("name", slow_except(CONFIGS, "mask_rcnn", "fcos", "upernet"))
def test_a_stock_model_trains_tests_predicts_and_repeats(name, projects, tmp_path, capsys):
    project = prepare(name, projects, tmp_path)
    scheme = ["--activation", "adashift-x"] if name == "upernet" else B
    assert train(*scheme) == 0
    log = next(Path("work").glob("*/*.log")).read_text()
    assert "with the same keys" in log
    checkpoint = Path("work/last_checkpoint").read_text()
    weights = weights_of(checkpoint)
    biases = {k: v for k, v in weights.items() if k.endswith("shift.out_norm.bias")}
    assert any(bias.any() for bias in biases.values())
    is_detector = project.task == "retinanet"
    assert ("stock_stages changes from -1 to 1" in log) == is_detector
    assert log.count("Matched ") == 1
    if is_detector:
        start = torch.load("start.pth")
        assert not any(".layer1." in key for key in biases)
        for key, moves in [
            ("layer1.0.bn1.running_mean", False),
            ("layer1.0.bn1.bias", False),
            ("layer2.0.bn1.running_mean", False),
            # FCOS has Caffe's norms, which learn nothing at all.
            ("layer2.0.bn1.bias", name != "fcos"),
        ]:
            assert torch.equal(weights[f"backbone.{key}"], start[key]) != moves, key

    shown = ["--show-dir", "shown"]
    assert run("test", "stock.py", checkpoint, *scheme, "--work-dir", "work", *shown) == 0
    assert run("predict", "stock.py", checkpoint, project.val_images[0], *scheme) == 0
    result = json.loads(next(Path("predictions").glob("*.json")).read_text())
    assert result.get("detections") or result.get("classes") or result.get("top_classes")
    assert run("predict", checkpoint, project.val_images[0], "--out-dir", "alone") == 0
    assert json.loads(next(Path("alone").glob("*.json")).read_text()) == result
    if name == "mask_rcnn":
        assert coco_masks.decode(result["detections"][0]["mask"]).shape == (128, 128)
    # Without the option the model is the stock one, which these weights are not for.
    assert run("predict", "stock.py", checkpoint, project.val_images[0]) == 1
    assert "--activation" in capsys.readouterr().err

    assert run("train", "work/stock.py", "--work-dir", "again") == 0
    assert_same_weights(weights_of(Path("again/last_checkpoint").read_text()), weights)


def test_caffe_weights_keep_their_features_and_their_frozen_norms(projects, tmp_path):
    cfg, _ = stock_config("fcos", projects, tmp_path)
    stock, x = stock_model(cfg).backbone, 60 * torch.randn(2, 3, 64, 64)
    # Such weights have the statistics folded into the norms' gains, so the maps have any scale.
    for norm in (m for m in stock.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        norm.weight.data.uniform_(0.2, 2.5)
    choose_activation(cfg, "adashift-b")
    adapt_to_start(cfg, stock.state_dict())
    ours = stock_model(cfg).backbone.train()
    ours.load_state_dict(stock.state_dict(), strict=False)
    stock.train()
    pairs = torch.stack([model(x)[-1].flatten() for model in (ours, stock)])
    assert torch.corrcoef(pairs)[0, 1] > 0.99


def test_an_activation_that_cannot_be_matched_is_refused_under_frozen_norms(
    projects, tmp_path, capsys
):
    prepare("fcos", projects, tmp_path)
    assert train("--activation", "tanh") == 1
    advice = capsys.readouterr().err
    assert "cannot be matched" in advice
    assert train("--activation", "tanh", *advice.split("(")[-1].partition(")")[0].split()) == 0


def test_a_run_is_not_resumed_with_other_norms(projects, capsys):
    project = projects["retinanet"]
    options = ["--cfg-options", "model.backbone.norm_eval=False", "train_cfg.max_epochs=3"]
    assert project.train("--resume", project.checkpoint, *options) == 1
    assert "BatchNorm is frozen" in capsys.readouterr().err


def test_a_resumed_run_keeps_the_choices_of_its_start(projects, tmp_path):
    prepare("fcos", projects, tmp_path)
    longer = ["--cfg-options", "randomness.seed=0", "train_cfg.max_epochs=2"]
    assert train(*B, *longer, work_dir="whole") == 0
    assert train(*B, *longer[:2]) == 0
    assert train(*B, *longer, "--resume") == 0
    assert_same_weights(weights_of("work/epoch_2.pth"), weights_of("whole/epoch_2.pth"))


def test_a_stock_backbone_starts_from_a_whole_model_with_its_own_activation_alone(
    projects, tmp_path, capsys
):
    prepare("fcos", projects, tmp_path)
    start = torch.load("start.pth")
    torch.save({f"backbone.{key}": value for key, value in start.items()}, "whole.pth")
    assert train(start="whole.pth") == 0
    assert torch.equal(
        weights_of("work/epoch_1.pth")["backbone.conv1.weight"], start["conv1.weight"]
    )
    assert train(start=projects["imagenet"].checkpoint, work_dir="other") == 1
    assert "as --activation" in capsys.readouterr().err


def test_weights_trained_with_the_scheme_leave_the_freezing_as_it_is(projects, tmp_path):
    prepare("faster_rcnn", projects, tmp_path)
    backbone = dict(type="AdaShiftResNet", depth=50, stem_channels=4, base_channels=4)
    torch.save(MODELS.build(backbone).state_dict(), "adashift.pth")
    assert train(*B, start="adashift.pth") == 0
    saved = Config.fromfile("work/stock.py").model.backbone
    assert (saved.get("stock_stages", -1), saved.norm_eval, saved.norm_cfg.type) == (-1, True, "BN")


@pytest.mark.parametrize(
    "name",
    [
        *CONFIGS.values(),
        "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py",
        "mmseg::pspnet/pspnet_r18-d8_4xb2-80k_cityscapes-512x1024.py",
        "mmpretrain::resnet/resnetv1d50_8xb32_in1k.py",
        "mmpretrain::resnet/resnet18_8xb16_cifar10.py",
        "mmpretrain::mobilenet_v2/mobilenet-v2_8xb32_in1k.py",
        "mmpretrain::shufflenet_v2/shufflenet-v2-1x_16xb64_in1k.py",
    ],
)
def test_our_backbone_computes_what_the_stock_one_does(name):
    cfg = Config.fromfile(find_config(name))
    init_default_scope(cfg.default_scope)
    stock = MODELS.build(copy.deepcopy(cfg.model.backbone))
    cfg.model.backbone = counterpart(cfg.model)
    kind = MODELS.get(cfg.model.backbone.type)
    ours = MODELS.build(dict(cfg.model.backbone, act_cfg=dict(type=kind.stock_activation)))
    ours.load_state_dict(stock.state_dict())
    assert_same_outputs(ours, stock)
    assert [p.requires_grad for p in ours.parameters()] == [
        p.requires_grad for p in stock.parameters()
    ]


@pytest.mark.parametrize(
    ("config", "scheme", "message"),
    [
        (CONFIGS["fcos"], "adashift_b", "Did you mean 'adashift-b'?"),
        ("mmdet::fcos/nothing.py", "silu", "There is no config mmdet::fcos/nothing.py"),
    ],
)
def test_what_cannot_take_a_scheme_is_refused(config, scheme, message, capsys):
    assert run("train", config, "--activation", scheme) == 1
    assert message in capsys.readouterr().err
