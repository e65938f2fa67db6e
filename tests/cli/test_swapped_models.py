"""--activation on the libraries' configs for which we have no backbone of our own."""

import json
from pathlib import Path

import pytest
import torch
from mmengine.config import Config

from ..sampling import slow, slow_except
from ..stock import SWAPPED, stock_config, stock_model
from ..tiny import assert_same_weights, run, weights_of

B = ["--activation", "adashift-b"]


def prepare(name, projects, folder):
    """Writes stock.py, and start.pth with the weights of its whole model."""
    cfg, project = stock_config(name, projects, folder)
    cfg.dump("stock.py")
    torch.save(dict(state_dict=stock_model(cfg).state_dict()), "start.pth")
    return project


def train(*options, start="start.pth", work_dir="work"):
    arguments = ["--work-dir", work_dir, *options, "--cfg-options", "randomness.seed=0"]
    return run("train", "stock.py", *arguments, *[f"load_from={start}"] * bool(start))


def latest(work_dir="work"):
    return Path(work_dir, "last_checkpoint").read_text()


def prediction(config, project, *options):
    assert run("predict", *filter(None, [config]), latest(), project.val_images[0], *options) == 0
    return json.loads(next(Path("predictions").glob("*.json")).read_text())


@pytest.mark.parametrize("name", slow_except(SWAPPED, "rtmdet", "segformer", "vit"))
def test_a_model_takes_a_step_predicts_and_reloads(name, projects, tmp_path, capsys):
    project = prepare(name, projects, tmp_path)
    assert train(*B) == 0
    log = next(Path("work").glob("*/*.log")).read_text()
    assert (log.count("Swapped "), log.count("Matched ")) == (1, 1)
    weights, stock = weights_of(latest()), weights_of("start.pth")
    assert stock.keys() < weights.keys()
    added = weights.keys() - stock.keys()
    assert all(key.startswith("backbone.") for key in added)
    biases = [key for key in added if key.endswith("shift.out_norm.bias")]
    assert any(weights[key].any() for key in biases)
    assert len(biases) == sum(key.endswith("activation_record") for key in added)

    result = prediction("stock.py", project, *B)
    assert result.get("detections") or result.get("classes") or result.get("top_classes")
    assert prediction("work/stock.py", project) == result
    assert prediction(None, project) == result
    assert run("predict", "stock.py", latest(), project.val_images[0]) == 1
    assert "as --activation" in capsys.readouterr().err
    assert run("predict", "stock.py", "start.pth", project.val_images[0], *B) == 1
    assert "trained with other activations" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("rtmdet", {"backbone", "neck", "bbox_head"}),
        ("mask_rcnn", {"backbone", "roi_head"}),
        ("segformer", {"backbone", "decode_head"}),
    ],
)
def test_the_neck_and_the_head_can_be_swapped_too(name, parts, projects, tmp_path, capsys):
    project = prepare(name, projects, tmp_path)
    assert train(*B, "--neck-and-head") == 0
    sharpness = {key: value for key, value in weights_of(latest()).items() if "sharpness" in key}
    assert {key.partition(".")[0] for key in sharpness} == parts
    assert min(sharpness.values()) > 0
    assert prediction("stock.py", project, *B, "--neck-and-head")
    assert run("predict", "stock.py", latest(), project.val_images[0], *B) == 1
    assert "--neck-and-head" in capsys.readouterr().err


def test_a_head_that_starts_from_scratch_has_the_papers_layer(projects, tmp_path):
    prepare("segformer", projects, tmp_path)
    assert train(*B, "--neck-and-head", "--pretrained", "start.pth", start=None) == 0
    sharpness = {key: value for key, value in weights_of(latest()).items() if "sharpness" in key}
    found = {(key.partition(".")[0], round(value.item(), 3)) for key, value in sharpness.items()}
    assert found == {("backbone", 1.702), ("decode_head", 1)}


def test_a_run_with_an_average_repeats_from_its_saved_config_and_resumes(projects, tmp_path):
    prepare("rtmdet", projects, tmp_path)
    cfg = Config.fromfile("stock.py")
    cfg.model.backbone.act_cfg = dict(type="ReLU")
    cfg.train_cfg.max_epochs, cfg.default_hooks.checkpoint.interval = 2, 1
    cfg.dump("stock.py")
    assert train(*B) == 0
    expected = weights_of(latest())
    assert expected["backbone.stem.0.activate.sharpness"] > 1
    assert run("train", "work/stock.py", "--work-dir", "again") == 0
    assert train(*B, "--resume", "work/epoch_1.pth", work_dir="resumed") == 0
    for folder in ("again", "resumed"):
        assert_same_weights(weights_of(latest(folder)), expected)


def test_a_frozen_stage_has_the_activation_that_the_weights_have_there(projects, tmp_path):
    project = prepare("resnext", projects, tmp_path)
    assert train(*B, work_dir="frozen") == 0
    assert not any("layer1.0.relu" in key for key in weights_of(latest("frozen")))

    free = ["--cfg-options", "model.backbone.frozen_stages=-1", "load_from=start.pth"]
    assert run("train", "stock.py", *B, "--work-dir", "free", *free) == 0
    assert train(*B, "--pretrained", latest("free"), start=None) == 0
    key = "backbone.layer1.0.relu.calls.2.shift.out_norm.bias"
    assert weights_of(latest())[key].equal(weights_of(latest("free"))[key])
    assert prediction("stock.py", project, *B)


def test_starts_that_cannot_work_are_refused(projects, tmp_path, capsys):
    prepare("resnext", projects, tmp_path)
    assert train("--activation", "tanh") == 1
    assert "cannot be matched to them, and with BatchNorm frozen" in capsys.readouterr().err
    torch.save({"blocks.0.weight": torch.ones(1)}, "other.pth")
    assert train(*B, "--pretrained", "other.pth", start=None) == 1
    assert "none of the weights of ResNeXt" in capsys.readouterr().err
    assert train("--neck-and-head") == 1
    assert "needs --activation" in capsys.readouterr().err


def test_compare_sets_the_stock_model_beside_the_control_and_adashift(projects, tmp_path, started):
    prepare("mobilenet_v3", projects, tmp_path)
    rows = ["stock", "silu", "adashift-b"]
    options = ["--cfg-options", "load_from=start.pth", "model.backbone.strength=3"]
    assert run("compare", "stock.py", "--activations", *rows, "--seeds", 1, *options) == 0
    stock, control, shifted = (weights_of(latest(f"work_dirs/compare_stock/{r}")) for r in rows)
    assert stock.keys() == weights_of("start.pth").keys()
    keys = [key for key in shifted if key.endswith("sharpness")]
    assert [control[key] for key in keys] == [shifted[key] for key in keys] != []
    assert "matched at strength 3" in Path("work_dirs/compare_stock/results.csv").read_text()


@pytest.mark.parametrize("name", [slow("mobilenet_v3"), "vit"])
def test_a_swapped_classifier_is_exported_and_drawn(name, projects, tmp_path):
    pytest.importorskip("onnxruntime")
    project = prepare(name, projects, tmp_path)
    assert train(*B) == 0
    assert run("visualize", "stock.py", latest(), project.val_images[0], *B) == 0
    assert len(list(Path("activations").glob("*.png"))) >= 2
    if name != "vit":  # The stock ViT does not export for any size either.
        assert run("export", "stock.py", latest(), "model.onnx", *B) == 0
