import argparse

import pytest

from mmadashift.cli.key_values import KeyValues
from mmadashift.config.options import Options, Purpose
from mmadashift.config.preparation import prepare

from ..tiny import read_shipped


def parse(*pairs):
    parser = argparse.ArgumentParser()
    parser.add_argument("--set", nargs="+", action=KeyValues)
    return parser.parse_args(["--set", *pairs]).set


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("dict(type='AdaShiftB')", dict(type="AdaShiftB")),
        ("dict(scheme=adashift-ma, heads=-2)", dict(scheme="adashift-ma", heads=-2)),
        ("[dict(a=(1, 2e-3), b=None), {'c': true}]", [dict(a=(1, 2e-3), b=None), dict(c=True)]),
        ("[(a, b), (1, 2.5)]", [("a", "b"), (1, 2.5)]),
        ("my runs/a.pth", "my runs/a.pth"),
        ("(traffic light, car)", ("traffic light", "car")),
        ("1,2", [1, 2]),
    ],
)
def test_values(text, value):
    assert parse(f"key={text}") == dict(key=value)


@pytest.mark.parametrize("pair", ["key", "key=dict(a=1", "key=[(1,2]", "key=dict(a=open('x','w'))"])
def test_what_cannot_be_read_is_named_and_never_run(pair, capsys, tmp_path):
    with pytest.raises(SystemExit):
        parse(pair)
    assert f"cannot read {pair!r}" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_dict_that_names_a_class_replaces_and_any_other_merges():
    options = parse(
        "optim_wrapper.optimizer=dict(type='Adam', lr=1)",
        "optim_wrapper.clip_grad=dict(max_norm=10)",
        "model.backbone.act_cfg=dict(type='AdaShiftMA')",
        "train_cfg=dict(val_interval=7)",
    )
    written = read_shipped("imagenet_adashift_b")
    cfg = prepare(written, Options(Purpose.BUILD, cfg_options=options)).cfg
    assert cfg.optim_wrapper.optimizer == dict(type="Adam", lr=1)
    assert cfg.optim_wrapper.clip_grad == dict(max_norm=10)
    assert cfg.model.backbone.act_cfg == dict(type="AdaShiftMA")
    assert cfg.train_cfg == dict(written.train_cfg, val_interval=7)
