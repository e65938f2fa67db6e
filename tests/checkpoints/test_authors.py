from argparse import Namespace
from pathlib import Path

import pytest
import torch
from mmpretrain import get_model

from mmadashift.errors import InputError

from ..tiny import run
from .authors_model import KINDS, AuthorsResNet

IMAGES = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))


def authors(scheme="b", blocks=(1, 1, 1, 1)):
    model = AuthorsResNet(scheme, blocks)
    return model(IMAGES), model.weights


def as_timm_saves(weights, **more):
    wrapped = {f"module.{key}": value for key, value in weights.items()}
    return dict(epoch=3, arch="resnet", args=Namespace(lr=0.1), state_dict=wrapped, **more)


def assert_logits(expected):
    with torch.no_grad():
        found = get_model("out.py", pretrained="out.pth")(IMAGES)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("scheme", "blocks", "depth"),
    [*((scheme, (2, 2, 2, 2), 26) for scheme in KINDS), ("hyb", (3, 4, 6, 3), 50)],
)
def test_a_converted_model_gives_the_authors_logits(scheme, blocks, depth, capsys):
    logits, weights = authors(scheme, blocks)
    torch.save(weights if scheme in ("b", "n3") else as_timm_saves(weights), "in.pth")
    assert run("convert", "in.pth", "out.pth") == 0
    assert f"ResNet-{depth} " in capsys.readouterr().out
    assert_logits(logits)


def test_the_averaged_weights_are_taken_on_request():
    (_, last), (logits, averaged) = authors(), authors()
    torch.save(as_timm_saves(last, state_dict_ema=averaged), "in.pth")
    assert run("convert", "in.pth", "out.pth", "--ema") == 0
    assert_logits(logits)


def test_an_unconverted_file_names_the_command(projects, capsys):
    torch.save(as_timm_saves(authors("ma")[1]), "in.pth")
    project = projects["imagenet"]
    for use in (
        lambda: project.test("in.pth"),
        lambda: project.train("--pretrained", "in.pth"),
        lambda: projects["retinanet"].train("--cfg-options", "load_from=in.pth"),
    ):
        assert use() == 1
        assert "mmadashift convert" in capsys.readouterr().err
    with pytest.raises(InputError, match="mmadashift convert"):
        get_model(str(project.config), pretrained="in.pth")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("act1.norm.weight"), "not an AdaShift-B, MA, N3 or Hyb"),
        (lambda w: w.pop("layer2.0.conv3.weight"), "(1, 0, 1, 1) bottleneck blocks"),
        (lambda w: w.pop("layer2.0.act2.norm.bias"), "no weights for backbone.layer2.0.act2"),
        (lambda w: w.update({"layer1.0.act1.extra": torch.ones(1)}), "layer1.0.act1.extra do not"),
    ],
)
def test_another_model_is_refused_and_nothing_is_written(change, message, capsys):
    weights = authors()[1]
    change(weights)
    torch.save(weights, "in.pth")
    assert run("convert", "in.pth", "out.pth") == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["in.pth"]


def test_no_file_is_overwritten(capsys):
    torch.save(authors()[1], "in.pth")
    Path("out.py").write_text("mine")
    assert run("convert", "in.pth", "out.pth") == run("convert", "in.pth", "in.pth") == 1
    assert Path("out.py").read_text() == "mine"
