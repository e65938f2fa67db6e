import copy
from typing import NamedTuple

import pytest
import torch
from mmengine.registry import MODELS
from mmpretrain.models import ConvNeXt, MobileNetV2, ResNet, ResNet_CIFAR, ShuffleNetV2
from mmpretrain.models.backbones.resnet import Bottleneck
from torch import nn

from mmadashift.activations.schemes import SCHEMES
from mmadashift.activations.sites.site import sites_in
from mmadashift.checkpoints.loading import load_model
from mmadashift.errors import InputError

from ..tiny import assert_same_weights
from .comparing import assert_same_outputs, count_parameters, randomised


class StockResNet11(ResNet_CIFAR):
    def __init__(self, **options):
        self.arch_settings = {11: (Bottleneck, (1, 1, 1))}
        stages = dict(num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1))
        super().__init__(stem_channels=16, base_channels=16, **stages, **options)


class Family(NamedTuple):
    type: str
    stock_type: type
    stock_scheme: str
    options: dict

    def build(self, act_cfg, **options):
        return MODELS.build(dict(type=self.type, act_cfg=act_cfg, **self.options | options))

    def stock(self, **options):
        return self.stock_type(**self.options | options)

    def takes(self, scheme):
        needs_resnet = SCHEMES[scheme].layer is None and "ResNet" not in self.type
        return not needs_resnet and (scheme, self.stock_type) != ("iieu-b", ConvNeXt)


NARROW_18 = dict(depth=18, stem_channels=4, base_channels=4, out_indices=(3,))
NARROW_CONVNEXT = dict(arch=dict(depths=[1, 1, 2, 1], channels=[4, 8, 12, 16]))
FAMILIES = dict(
    resnet18=Family("AdaShiftResNet", ResNet, "relu", NARROW_18),
    cifar18=Family("AdaShiftResNetCIFAR", ResNet_CIFAR, "relu", NARROW_18),
    cifar11=Family("AdaShiftResNetCIFAR", StockResNet11, "relu", dict(depth=11, out_indices=(2,))),
    convnext=Family("AdaShiftConvNeXt", ConvNeXt, "gelu", NARROW_CONVNEXT),
    mobilenet=Family("AdaShiftMobileNetV2", MobileNetV2, "relu6", dict(widen_factor=0.1)),
    shufflenet=Family("AdaShiftShuffleNetV2", ShuffleNetV2, "relu", dict(widen_factor=0.5)),
)
PAIRS = [(name, scheme) for scheme in SCHEMES for name in FAMILIES]
REFUSED = [(name, scheme) for name, scheme in PAIRS if not FAMILIES[name].takes(scheme)]


@pytest.fixture(params=FAMILIES)
def family(request):
    return FAMILIES[request.param]


def whole(backbone):
    return nn.ModuleDict(dict(backbone=backbone))


@pytest.mark.parametrize("options", [{}, dict(frozen_stages=2, out_indices=[0, 2])], ids=str)
def test_with_the_stock_activation_it_is_the_stock_backbone(family, options):
    stock, ours = randomised(family.stock(**options)), family.build(family.stock_scheme, **options)
    assert list(ours.state_dict()) == list(stock.state_dict())
    ours.load_state_dict(stock.state_dict())
    assert_same_outputs(ours, stock)
    learning = [[p.requires_grad for p in model.parameters()] for model in (ours, stock)]
    assert learning[0] == learning[1]


def test_starts_from_scratch_as_the_stock_backbone(family):
    options = dict(zero_init_residual=False) if "ResNet" in family.type else {}
    models = [family.stock(**options), family.build(family.stock_scheme)]
    for model in models:
        torch.manual_seed(0)
        model.init_weights()
    assert_same_weights(*(model.state_dict() for model in models))


@pytest.mark.each_value
@pytest.mark.parametrize(("name", "scheme"), [pair for pair in PAIRS if pair not in REFUSED])
def test_every_scheme_starts_from_stock_weights_by_the_one_rule(name, scheme):
    family = FAMILIES[name]
    weights = whole(family.stock()).state_dict()
    if scheme not in ("stock", family.stock_scheme):
        frozen = whole(family.build(scheme, frozen_stages=1))
        with pytest.raises(InputError, match=r"stock weights.*stock_stages=1"):
            load_model(frozen, weights, "stock.pth", trained=False)
        with pytest.raises(InputError, match="not this model's"):
            load_model(frozen, weights, "stock.pth", trained=True)

    model = family.build(scheme, frozen_stages=1, stock_stages=1).train()
    load_model(whole(model), weights, "stock.pth", trained=False)
    assert_same_weights({key: whole(model).state_dict()[key] for key in weights}, weights)
    # One image, which shrinks to a single pixel.
    model(torch.randn(1, 3, 32, 32))[-1].square().sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.each_value
@pytest.mark.parametrize("act_cfg", ["adashift-x", dict(type="MetaAconC"), "pwlu"], ids=str)
def test_activations_keep_their_start_and_freeze_with_their_stage(family, act_cfg):
    model = family.build(act_cfg, frozen_stages=1)
    sites = sites_in(model)
    expected = [copy.deepcopy(site.layer.state_dict()) for site in sites]
    model.init_weights()
    model.train()
    for site, weights in zip(sites, expected, strict=True):
        assert_same_weights(site.layer.state_dict(), weights)
        assert {part.training for part in site.layer.modules()} == {site.site.stage > 1}
        assert {p.requires_grad for p in site.layer.parameters()} == {site.site.stage > 1}


@pytest.mark.parametrize(("name", "scheme"), REFUSED)
def test_a_scheme_that_does_not_fit_is_refused(name, scheme):
    with pytest.raises(InputError, match=r"ResNets alone|needs a convolution"):
        FAMILIES[name].build(scheme)


def test_no_stock_activation_is_left_and_each_new_one_runs_once(family):
    model, calls = family.build("adashift-ma"), []
    assert not any(isinstance(module, model.stock_activation) for module in model.modules())
    layers = [site.layer for site in sites_in(model)]
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: calls.append(layer))
    model(torch.randn(2, 3, 32, 32))
    assert calls == layers


def test_gradient_checkpointing_gives_the_same_gradients(family):
    gradients = []
    for with_cp in (False, True):
        torch.manual_seed(0)
        model = family.build("adashift-ma", with_cp=with_cp)
        output = model(torch.randn(2, 3, 40, 40))[-1]
        output.backward(torch.randn_like(output))
        gradients.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_a_config_per_site():
    act_cfg = dict(act2=dict(type="AdaShiftB"), final=dict(type="SiLU"))
    model = FAMILIES["mobilenet"].build(act_cfg)
    layers = [model.conv1, model.layer1[0].conv[0], *model.layer2[0].conv[:2], model.conv2]
    names = [type(layer.activate).__name__ for layer in layers]
    assert names == ["ReLU6", "AdaShiftB", "ReLU6", "AdaShiftB", "SiLU"]


@pytest.mark.parametrize(
    ("config", "head", "count"),
    [
        (dict(type="AdaShiftResNetCIFAR", depth=56, act_cfg="relu"), (256, 100), 614_452),
        (dict(type="AdaShiftResNetCIFAR", depth=56), (256, 100), 622_548),
        (dict(type="AdaShiftResNetCIFAR", depth=56, act_cfg="adashift-ma"), (256, 100), 647_092),
        (dict(type="AdaShiftConvNeXt"), (768, 1000), 32_035_912),
        (dict(type="AdaShiftMobileNetV2"), (1280, 1000), pytest.approx(3.6e6, abs=5e4)),
        (dict(type="AdaShiftShuffleNetV2"), (1024, 1000), pytest.approx(2.3e6, abs=5e4)),
    ],
    ids=str,
)
def test_parameter_counts_are_the_papers(config, head, count):
    assert count_parameters(MODELS.build(config), nn.Linear(*head)) == count


def test_cifar_resnets_use_a_grid_of_eight_unless_told():
    family = FAMILIES["cifar11"]
    assert family.build("adashift-hyb").act1.shift.grid == 8
    assert family.build(dict(scheme="adashift-ma", grid=4)).act1.shift.grid == 4


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cifar11", dict(depth=50), r"18 or 9n \+ 2"),
        ("convnext", dict(arch="tiney"), "arch must be one of"),
        ("convnext", dict(stock_stages=5), "between -1 and 4"),
        ("mobilenet", dict(act_cfg=dict(act3=dict(type="SiLU"))), "stem, act1, act2, final"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        FAMILIES[name].build(**dict(act_cfg="adashift-b") | options)
