import copy
import io
import pickle
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torchvision import models

from mmadashift import Activation, AdaShiftB, AdaShiftResNet, swap_activations
from mmadashift.errors import InputError

from ...sampling import slow
from ...tiny import BACKBONE, ROOT, assert_same_weights, run_python
from ..layers import randomised
from .models import BUILDERS, distance, images, settled, stock

SAMPLE = ROOT.parent / "shared/data/imagenet-sample/val"
modern = pytest.mark.skipif(torch.__version__ < "2.5", reason="needs today's compiler")


def layers_of(model):
    return [module for module in model.modules() if isinstance(module, Activation)]


def swapped(model, scheme="adashift-b", **options):
    """With shifts that matter, so that a layer in the wrong place shows."""
    swap_activations(model, scheme, images(), **options)
    for layer in layers_of(model):
        randomised(layer)
    return model


def gradients(model, x):
    model.zero_grad()
    model(x).square().sum().backward()
    return {name: p.grad for name, p in model.named_parameters()}


class Block(nn.Module):
    """One ReLU at three places, two of one width. `wrap` takes the middle one."""

    def __init__(self, wrap=lambda function, x: function(x)):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, 2) for a, b in [(3, 6), (6, 6), (6, 9)])
        self.relu, self.wrap = nn.ReLU(inplace=True), wrap

    def forward(self, x):
        x = self.relu(self.convs[0](x))
        x = self.wrap(lambda x: self.relu(self.convs[1](x)), x)
        return self.relu(self.convs[2](x))


@pytest.mark.parametrize("name", BUILDERS)
def test_a_model_keeps_its_answers_and_keys_and_trains_and_reloads(name):
    original, x = stock(name), images()
    model = copy.deepcopy(original)
    random_state = torch.get_rng_state()
    assert swap_activations(model, "adashift-b", x) is model
    assert torch.equal(torch.get_rng_state(), random_state)
    weights = model.state_dict()
    assert_same_weights({key: weights[key] for key in original.state_dict()}, original.state_dict())
    assert not any(module.training for module in model.modules())
    other = images(3)
    assert distance(model(other), original(other)) < 0.1

    found = gradients(model.train(), x)
    shifts = [gradient for key, gradient in found.items() if ".shift." in key]
    assert shifts
    assert all(gradient.isfinite().all() for gradient in found.values())
    assert sum(bool(gradient.any()) for gradient in shifts) > 0.8 * len(shifts)
    torch.optim.SGD(model.parameters(), 1e-3).step()

    fresh = swap_activations(BUILDERS[name](), "adashift-b", torch.zeros_like(x[:1]))
    fresh.load_state_dict(model.state_dict())
    expected = model.eval()(other)
    model.load_state_dict(model.state_dict())
    for twin in (fresh.eval(), copy.deepcopy(model), model):
        assert torch.equal(twin(other), expected)


@pytest.mark.each_value
@pytest.mark.parametrize("name", ["resnet", "swin", "vit", "timm_convnext"])
@pytest.mark.parametrize("scheme", ["adashift-b", "adashift-ma"])
def test_an_image_ignores_the_rest_of_its_batch(name, scheme):
    model, x = swapped(stock(name), scheme), images(3)
    torch.testing.assert_close(model(x)[1:2], model(x[1:2]), atol=1e-3, rtol=1e-3)


def test_resnet_50_gets_the_papers_parameters():
    model = swap_activations(models.resnet50(), "adashift-b", images(1), match=False)
    assert sum(parameter.numel() for parameter in model.parameters()) == 25_602_472
    assert {layer.sharpness.item() for layer in layers_of(model)} == {1}


class Turned(nn.Module):
    """A linear layer on the last axis, whose output is rearranged before the activation."""

    def __init__(self, turn):
        super().__init__()
        self.linear, self.turn, self.act = nn.Linear(8, 8), turn, nn.SiLU()

    def forward(self, x):
        return self.act(self.turn(self.linear(x)))


@pytest.mark.parametrize(
    ("shape", "turn", "axis"),
    [
        ((2, 8, 8, 8), lambda x: x, 3),
        ((2, 8, 8, 8), lambda x: x.permute(0, 3, 1, 2), 1),
        ((2, 8, 8, 8), lambda x: x.permute(0, 3, 1, 2).contiguous(), 1),
        ((2, 8, 8), lambda x: x, 2),
        ((2, 8, 8), lambda x: x.transpose(1, 2), 1),
        ((2, 5, 8), lambda x: torch.cat([x, -2 * x], dim=2), 2),
        ((2, 3, 4, 5, 8), lambda x: x, 4),
        ((2, 8), lambda x: x, 1),
    ],
)
def test_each_layout_gets_the_formula_along_its_channels(shape, turn, axis):
    model, x = Turned(turn), torch.randn(shape)
    swap_activations(model, "adashift-b", x)
    (layer,) = layers_of(model)
    layer.shift.out_norm.weight.data.fill_(1)
    u = turn(model.linear(x)).movedim(axis, -1)
    means = u.reshape(2, -1, u.shape[-1]).mean(dim=1)
    shift = functional.layer_norm(means, means.shape[1:], eps=1e-6)
    expected = u * torch.sigmoid(u + shift.view(2, *[1] * (u.ndim - 2), -1))
    torch.testing.assert_close(model(x).movedim(axis, -1), expected)


@pytest.mark.parametrize("batch_first", [False, True])
def test_torchs_transformer_uses_the_layer_and_keeps_samples_apart(batch_first):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0, nn.GELU(), batch_first=batch_first)

        def forward(self, x):
            return self.layer(x) if batch_first else self.layer(x.transpose(0, 1)).transpose(0, 1)

    x = torch.randn(3, 5, 8)
    model = swap_activations(Encoder().eval(), "adashift-b", x)
    randomised(*layers_of(model))
    expected = model(x)
    with torch.no_grad():
        torch.testing.assert_close((model(x), model(x[1:2])), (expected, expected[1:2]))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_call_of_a_shared_module_finds_its_own_layer(reentrant):
    model, x = swapped(Block()), images()
    assert [layer.channels for layer in layers_of(model)] == [6, 6, 9]
    expected = gradients(model, x)
    model.wrap = lambda function, x: checkpoint(function, x, use_reentrant=reentrant)
    for _ in range(2):
        torch.testing.assert_close(gradients(model, x), expected)


class Auxiliary(Block):
    """In training alone, it calls the shared ReLU on a side branch too."""

    def __init__(self):
        super().__init__()
        self.side = nn.Conv2d(6, 6, 1)

    def forward(self, x):
        x = self.convs[1](self.relu(self.convs[0](x)))
        self.extra = self.relu(self.side(x)) if self.training else None
        return self.relu(x)


def test_a_call_in_training_alone_takes_no_other_calls_layer():
    model, x = swapped(Auxiliary()), images()
    assert torch.equal(model.train()(x), model.eval()(x))
    model.train()(x)
    assert model.extra.min() == 0


def test_a_replaced_convolution_keeps_its_site_and_an_unknown_call_is_refused():
    model, x = swapped(Block()), images()
    expected = model(x)
    twin = nn.Conv2d(6, 6, 3, 2)
    twin.load_state_dict(model.convs[1].state_dict())
    model.convs[1] = nn.Sequential(twin)
    assert torch.equal(model(x), expected)
    model.wrap = lambda function, x: function(model.relu(x))
    with pytest.raises(InputError, match="the example input did not reach"):
        model.train()(x)


def test_timms_gradient_checkpointing_gives_the_same_gradients():
    model, x = swapped(stock("timm_vit")).train(), images()
    expected = gradients(model, x)
    model.set_grad_checkpointing()
    torch.testing.assert_close(gradients(model, x), expected)


def test_one_instance_under_several_names_gets_a_layer_for_each():
    relu = nn.ReLU()
    model = swapped(nn.Sequential(nn.Conv2d(3, 4, 1), relu, nn.Conv2d(4, 5, 1), relu))
    assert [model[1].channels, model[3].channels] == [4, 5]


@modern
@pytest.mark.parametrize("name", ["resnet", slow("mobilenet_v3"), slow("timm_vit")])
def test_it_compiles_whole_and_exports(name):
    model, x = swapped(stock(name)), images(2)
    expected = model(x)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    exported = torch.export.export(model, (x,)).module()
    for call in (compiled, compiled, exported, model):
        torch.testing.assert_close(call(x), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["resnet", "mobilenet_v2", "mobilenet_v3", "timm_convnext"])
def test_it_exports_to_onnx(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, x, file = swapped(stock(name)), images(2), io.BytesIO()
    legacy = dict(dynamo=False) if torch.__version__ >= "2.5" else {}
    torch.onnx.export(model, (images(2),), file, input_names=["x"], opset_version=17, **legacy)
    (found,) = onnxruntime.InferenceSession(file.getvalue()).run(None, dict(x=x.numpy()))
    torch.testing.assert_close(torch.from_numpy(found), model(x), atol=1e-3, rtol=1e-3)


def test_a_whole_model_can_be_pickled():
    model, x = swapped(stock("resnet")), images()
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), model(x))


def test_it_says_what_it_left_alone(capsys):
    model = stock("mobilenet_v3")
    model.features[:2].requires_grad_(False)
    swap_activations(model, "adashift-b", images(), skip="features.12")
    said = capsys.readouterr().out
    assert "2 in frozen stages (features.0.2, features.1.block.0.2)" in said
    assert "10 after global pooling, as in squeeze-and-excitation gates" in said
    assert "1 that were not chosen (features.12.2)" in said
    assert "Matched 20 activations to ReLU and Hardswish" in said
    assert type(model.features[4].block[2].activation) is nn.ReLU

    swap_activations(models.DenseNet(4, (1, 1), 8), "silu", images(), layers="*")
    assert "1 functional calls, which no module holds" in capsys.readouterr().out


def test_an_image_that_shrinks_to_one_pixel_gives_the_same_layers():
    small, large = (
        swap_activations(stock("timm_efficientnet"), "adashift-b", torch.randn(2, 3, side, side))
        for side in (8, 64)
    )
    assert list(small.state_dict()) == list(large.state_dict())


def test_layers_can_be_chosen_in_several_steps():
    original, x = stock("resnet"), images()
    model = swap_activations(copy.deepcopy(original), "adashift-b", x, layers=["layer[34]"])
    assert len(layers_of(model)) == 6
    swap_activations(model, "adashift-ma", x, layers="relu")
    assert [type(layer).__name__ for layer in layers_of(model)][:2] == ["AdaShiftMA", "AdaShiftB"]
    assert distance(model(x), original(x)) < 0.05


class Careless(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.in_place, self.relu = nn.Conv2d(3, 4, 1), nn.ReLU(True), nn.ReLU()

    def forward(self, x):
        x = self.conv(x)
        self.in_place(x)
        x = x - 0.2
        y = self.relu(x)
        x += 1
        return x * y


def test_a_model_may_work_in_place_around_its_activations(capsys):
    original, x = Careless(), images()
    model = swap_activations(copy.deepcopy(original), "adashift-b", x, strength=300)
    assert "1 whose work in place the model relies on (in_place)" in capsys.readouterr().out
    found, expected = (gradients(each, x)["conv.weight"] for each in (model, original))
    assert distance(found, expected) < 0.01


def test_named_arguments_and_other_precisions():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU()).double()
    swap_activations(model, "adashift-b", dict(input=images().double()))
    assert model[1].sharpness.dtype == model(images().double()).dtype == torch.float64


def test_stock_weights_loaded_later_are_matched_and_a_partial_loading_changes_nothing():
    original, x = stock("resnet"), images()
    model = swap_activations(BUILDERS["resnet"](), "adashift-b", x, match=True).eval()
    model.load_state_dict(original.state_dict(), strict=False)
    expected = model(x)
    assert distance(expected, original(x)) < 0.05
    model.load_state_dict({"fc.bias": original.fc.bias}, strict=False)
    assert torch.equal(model(x), expected)


def test_weights_of_another_gate_or_without_their_sharpness_are_refused():
    model = swapped(Block())
    other = swapped(Block(), dict(scheme="adashift-b", gate="gelu"))
    with pytest.raises(InputError, match=r"GELUGate.* at relu\.calls\.0, but the model has"):
        model.load_state_dict(other.state_dict())
    stripped = {key: value for key, value in model.state_dict().items() if "sharpness" not in key}
    with pytest.raises(InputError, match=r"lost relu\.calls\.0\.sharpness"):
        model.load_state_dict(stripped, strict=False)


def plain():
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU())


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 1), {}, "no activation to swap.*no module such as ReLU"),
        (lambda: plain().requires_grad_(False), {}, r"It has 1 in frozen stages \(1\)"),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.ELU()), {}, "ELU, which only match=False"),
        (lambda: AdaShiftResNet(**BACKBONE, act_cfg="relu"), {}, "backbone's act_cfg decides"),
        (lambda: swapped(plain()), {}, "no activation to swap"),
        (plain, dict(scheme="adashift_b"), "Did you mean 'adashift-b'"),
        (plain, dict(scheme="adashift-hyb"), "our ResNets alone"),
        (plain, dict(scheme="iieu-b"), "fits our backbones alone"),
        (plain, dict(layers="2"), "no module '2'"),
        (plain, dict(strength=0), "positive number.*match=False"),
        (plain, dict(example_input=torch.ones(1, 5, 8, 8)), "fails on example_input"),
        (plain, dict(example_input=images() * torch.nan), "not a number"),
        (plain, dict(example_input=None), "must hold a batch"),
        (lambda: nn.DataParallel(plain()), {}, "before you wrap"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_the_model(build, options, message):
    model = build()
    modules = list(model.modules())
    with pytest.raises(InputError, match=message):
        swap_activations(model, **dict(scheme="adashift-b", example_input=images()) | options)
    assert list(model.modules()) == modules


def test_the_norm_of_a_conv_module_is_fused():
    from mmcv.cnn import ConvModule

    pytest.importorskip("numba")
    original = settled(nn.Sequential(ConvModule(3, 4, 3, norm_cfg=dict(type="BN"))))
    model, x = swap_activations(copy.deepcopy(original), "adashift-b", images()), images()
    assert isinstance(model[0].activate, AdaShiftB)
    model(x)
    with torch.profiler.profile() as profile:
        y = model(x)
    assert not any("batch_norm" in event.name for event in profile.events())
    assert distance(y, original(x)) < 0.05
    for flags in (dict(activate=False), dict(norm=False)):
        assert distance(model[0](x, **flags), original[0](x, **flags)) < 0.05


def test_it_needs_no_openmmlab():
    code = """
import sys, torch, mmadashift
sys.modules.update(mmengine=None, mmcv=None)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.ReLU())
mmadashift.swap_activations(model, "adashift-ma", torch.randn(2, 3, 8, 8))
model.load_state_dict(model.state_dict())
model(torch.randn(2, 3, 8, 8)).sum().backward()
"""
    result = run_python("-c", code)
    assert result.returncode == 0, result.stderr
    assert "Swapped 1 activations" in result.stdout


@pytest.mark.download
@pytest.mark.skipif(not SAMPLE.is_dir(), reason="needs the ImageNet sample")
@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("resnet50.tv_in1k", 0.95),
        ("resnet50.a1_in1k", 0.95),
        ("convnext_tiny.fb_in1k", 0.95),
        ("efficientnet_b0.ra_in1k", 0.95),
        ("swin_tiny_patch4_window7_224.ms_in1k", 0.95),
        ("mobilenetv2_100.ra_in1k", 0.9),
        ("mobilenetv3_small_100.lamb_in1k", 0.9),
    ],
)
def test_real_weights_keep_their_classes(name, share):
    model = timm.create_model(name, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    x = torch.stack([prepare(Image.open(file)) for file in sorted(Path(SAMPLE).glob("*/*"))])

    @torch.no_grad()
    def classes():
        return torch.cat([model(batch).argmax(dim=1) for batch in x.split(10)])

    before = classes()
    swap_activations(model, "adashift-b", x[::63])
    unchanged = (classes() == before).float().mean()
    print(f"{name}: {unchanged:.1%} of {len(x)} classes unchanged")
    assert unchanged >= share
