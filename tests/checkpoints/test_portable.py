"""AdaShift weights among our ResNet and swapped ones, and `restore`."""

import copy
import importlib
import pickle
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision import models

from mmadashift import AdaShiftResNet, GlobalShift, restore, swap_activations
from mmadashift.errors import InputError

from ..activations.layers import randomised
from ..activations.swap.models import BUILDERS, images, stock
from ..activations.swap.test_any_model import Block, layers_of, swapped
from ..sampling import slow
from ..tiny import BACKBONE, assert_same_weights, run_python, weights_of


def headless(model):
    model.fc = nn.Identity()
    return model


def resnets(depth):
    """Ours, torchvision's and timm's, each with a call that gives the pooled features."""
    ours = AdaShiftResNet(depth)
    for layer in layers_of(ours):
        randomised(layer)
    others = models.get_model(f"resnet{depth}"), timm.create_model(f"resnet{depth}")
    return [ours.eval(), *(swapped(headless(each), match=False).eval() for each in others)]


def features(model, x):
    y = model(x)
    return y[-1].mean(dim=(2, 3)) if isinstance(y, tuple) else y


@pytest.mark.parametrize("depth", [18, slow(50)])
def test_a_resnets_weights_move_among_the_three(depth):
    x, originals = images(2), resnets(depth)
    for source in originals:
        for target in map(copy.deepcopy, originals):
            target.load_state_dict(source.state_dict())
            torch.testing.assert_close(features(target, x), features(source, x))
        twin = restore(headless(models.get_model(f"resnet{depth}")).eval(), source.state_dict())
        torch.testing.assert_close(twin(x), features(source, x))


def test_pretrained_takes_a_swapped_models_shifts(projects):
    source = swapped(models.resnet18(), strength=2)
    torch.save(source.state_dict(), "swapped.pth")
    options = """model.backbone.depth=18 model.backbone.stem_channels=64 model.head.in_channels=512
        model.backbone.base_channels=64 model.backbone.frozen_stages=1 train_cfg.max_epochs=1"""
    arguments = ["--pretrained", "swapped.pth", "--cfg-options", *options.split()]
    assert projects["imagenet"].train(*arguments) == 0
    weights, layer = weights_of("work/epoch_1.pth"), source.layer1[1].relu.calls[1]
    assert torch.equal(
        weights["backbone.layer1.1.act3.shift.out_norm.bias"], layer.shift.out_norm.bias
    )
    assert weights["backbone.layer1.1.act3.sharpness"] == layer.sharpness


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: swapped(headless(models.resnet18()), layers="layer4"), "the model lacks"),
        (lambda: AdaShiftResNet(18, "relu"), "would drop their learned"),
        (lambda: AdaShiftResNet(18, stock_stages=0), "would drop their learned"),
        (lambda: swapped(headless(models.resnet18()), "silu"), "would drop their learned"),
    ],
)
def test_weights_whose_shifts_would_be_dropped_are_refused(build, message):
    for source in resnets(18):
        with pytest.raises(InputError, match=message):
            build().load_state_dict(source.state_dict(), strict=False)


def test_a_model_with_fewer_stages_takes_its_own():
    source = resnets(18)[1]
    model = AdaShiftResNet(18, num_stages=1, strides=(1,), dilations=(1,))
    model.load_state_dict(source.state_dict(), strict=False)
    assert_same_weights(*(dict(m.named_parameters()) for m in (model.act1, source.relu)))


@pytest.mark.parametrize("name", BUILDERS)
def test_restore_needs_the_weights_alone(name):
    model = stock(name)
    next(model.children()).requires_grad_(name != "resnet")
    model, x = swapped(model), images()
    twin = restore(BUILDERS[name]().eval(), model.state_dict())
    assert torch.equal(twin(x), model(x))
    assert_same_weights(twin.state_dict(), model.state_dict())


class Doubled(GlobalShift):
    def forward(self, tokens):
        return 2 * super().forward(tokens)


@pytest.mark.parametrize(
    "scheme",
    [
        dict(scheme="adashift-ma", grid=3, gate="gelu"),
        dict(type="AdaShift", shift=Doubled),
        *("silu", "mish", "fractional-swish", "pwlu"),
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["file", "folder", "shards"])
def test_restore_takes_any_scheme_from_any_source(scheme, kind):
    model, x = swapped(Block(), scheme).eval(), images()
    entries = list(model.state_dict().items())
    Path("folder").mkdir()
    Path("shards").mkdir()
    torch.save(dict(state_dict={f"module.{key}": value for key, value in entries}), "file")
    save_file(dict(entries), "folder/model.safetensors")
    for part in (0, 1):
        save_file(dict(entries[part::2]), f"shards/model-0000{part + 1}-of-00002.safetensors")
    assert torch.equal(restore(Block().eval(), kind)(x), model(x))


def test_restore_takes_a_folder_that_transformers_wrote_under_other_keys():
    transformers = pytest.importorskip("transformers")
    sizes = dict(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16)
    config = transformers.ViTConfig(image_size=64, **sizes)
    model, x = swapped(transformers.ViTForImageClassification(config)).eval(), images()
    model.save_pretrained("saved")
    twin = restore(transformers.ViTForImageClassification(config).eval(), "saved")
    assert torch.equal(twin(x).logits, model(x).logits)


def test_restore_knows_the_models_arguments():
    class Conditioned(Block):
        def forward(self, *, pixels, ids, factor):
            return super().forward(pixels[0] * factor) + ids.sum()

    example = dict(pixels=[images()], ids=torch.tensor([3, 4]), factor=2)
    model = swap_activations(Conditioned(), "adashift-b", example)
    twin = restore(Conditioned(), model.state_dict())
    assert torch.equal(twin(**example), model(**example))


def test_restore_names_what_is_wrong_and_leaves_the_model():
    weights = swapped(stock("resnet")).state_dict()
    other = BUILDERS["resnet"]()
    other.fc = nn.Linear(2048, 3)
    without = BUILDERS["resnet"]()
    without.layer1[0].relu = nn.Identity()
    for model, given, message in [
        (BUILDERS["resnet"](), stock("resnet").state_dict(), "none of our activations"),
        (other, weights, r"fc\.weight has shape"),
        (models.resnet18(), weights, "Build the model that was saved"),
        (without, weights, r"no place for .*layer1\.0\.relu"),
        (swapped(stock("resnet")), weights, "already"),
        (BUILDERS["resnet"](), ".", "no model.safetensors"),
        (BUILDERS["resnet"](), 3, "got int"),
    ]:
        modules = list(model.modules())
        with pytest.raises(InputError, match=message):
            restore(model, given)
        assert list(model.modules()) == modules


def test_restore_needs_no_openmmlab():
    code = """
import sys, torch, mmadashift
sys.modules.update(mmengine=None, mmcv=None)
build = lambda: torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.ReLU())
model = mmadashift.swap_activations(build(), "adashift-b", torch.randn(2, 3, 8, 8))
mmadashift.restore(build(), model.state_dict())
"""
    result = run_python("-c", code)
    assert result.returncode == 0, result.stderr


SOURCE = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.relu = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), nn.ReLU()

    def forward(self, x):
        %s
"""


@pytest.mark.parametrize("is_training", [False, True])
def test_an_edit_of_the_source_changes_no_site(is_training, monkeypatch):
    monkeypatch.syspath_prepend(".")
    file = Path("edited.py")
    file.write_text(SOURCE % "return self.relu(self.b(self.relu(self.a(x))))")
    module = importlib.reload(importlib.import_module("edited"))
    model, x = swapped(module.Net()).train(is_training), images()
    expected, pickled = model(x), pickle.dumps(model)
    lines = ["# One.", "# Two.", "x = self.relu(self.a(x))", "return self.relu(self.b(x))"]
    file.write_text(SOURCE % "\n        ".join(lines))
    importlib.reload(module)
    for twin in (pickle.loads(pickled), restore(module.Net(), model.state_dict())):
        assert torch.equal(twin(x), expected)


def test_our_backbones_record_each_layer_in_the_same_way():
    keys = {key for key in AdaShiftResNet(**BACKBONE).state_dict() if key.startswith("act1.")}
    others = {key for key in swapped(stock("resnet")).state_dict() if key.startswith("relu.")}
    assert {key.removeprefix("act1") for key in keys} == {k.removeprefix("relu") for k in others}
