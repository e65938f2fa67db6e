from pathlib import Path

import pytest
from mmengine.config import Config

from mmadashift.config.options import Options, Purpose
from mmadashift.config.preparation import prepare
from mmadashift.datasets.shapes import write_shapes

from ..tiny import read_shipped, run

NARROW = """model.backbone.init_cfg=None model.backbone.base_channels=4
model.backbone.stem_channels=4 model.neck.in_channels=[4,8,16,32]
train_dataloader.num_workers=0 val_dataloader.num_workers=0"""


@pytest.mark.parametrize(
    ("images", "given", "epochs"),
    [
        (8, {}, 240),
        (50, {}, 96),
        (8, dict(epochs=48), 48),
        (8, dict(cfg_options={"train_cfg.max_epochs": 48}), 48),
    ],
)
def test_the_length_follows_the_data_unless_it_is_given(images, given, epochs):
    write_shapes(Path("data"), images, 2)
    options = Options(Purpose.TRAIN, data_root="data", **given)
    assert prepare(read_shipped("detector_adashift_b"), options).cfg.train_cfg.max_epochs == epochs


@pytest.mark.parametrize(("size", "is_too_small"), [(32, True), (128, False)])
def test_a_short_run_says_what_ran_and_when_objects_are_too_small(size, is_too_small, capsys):
    write_shapes(Path("data"), 8, 2)
    flags = ["--data-root", "data", "--work-dir", "work", "--epochs", 2, "--image-size", size]
    assert run("train", "detector_adashift_b_small", *flags, "--cfg-options", *NARROW.split()) == 0
    said = capsys.readouterr().out
    assert ("too small to find. --image-size" in said) == is_too_small
    assert "The warm-up takes 50 steps in place of 100." in said
    assert Config.fromfile("work/detector_adashift_b_small.py").param_scheduler_as_run[0].end == 50
    assert run("predict", "work/best.pth", *Path("data/val2017").iterdir()) == 0
