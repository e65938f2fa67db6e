import copy

import pytest
import torch
from mmcv.cnn import ConvModule
from mmengine.registry import MODELS, init_default_scope
from torch import nn

import mmadashift
from mmadashift import AdaShiftB, size_activations
from mmadashift.errors import InputError

from ..engine.running import train
from ..tiny import weights_of
from .swap.models import distance, settled

B = dict(type="AdaShiftB")
NEEDS_MORE = ("AdaShiftN1", "AdaShiftHybMerge", "IIEUB")
LAYERS = [
    name
    for name in mmadashift.__all__
    if isinstance(kind := getattr(mmadashift, name), type)
    and issubclass(kind, mmadashift.Activation)
    and name not in ("Activation", *NEEDS_MORE)
]
CSPNEXT = dict(type="mmdet.CSPNeXt", deepen_factor=0.167, widen_factor=0.125, act_cfg=B)


def conv_module(act_cfg, **options):
    config = dict(type="ConvModule", in_channels=3, out_channels=5, kernel_size=1)
    return MODELS.build(dict(config, act_cfg=act_cfg, **options))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_equals_the_one_given_its_width(name):
    found, given = conv_module(dict(type=name)), conv_module(dict(type=name, channels=5))
    given.load_state_dict(found.state_dict())
    x = torch.randn(2, 3, 6, 7)
    assert type(found.activate) is getattr(mmadashift, name)
    assert torch.equal(found(x), given(x))


def test_a_layer_before_the_convolution_has_the_input_width_and_its_options():
    module = conv_module(dict(B, initial_gain=0.5), order=("act", "conv", "norm"))
    assert module.activate.shift.out_norm.weight.tolist() == [0.5] * 3


@pytest.mark.parametrize("name", NEEDS_MORE)
def test_a_layer_that_needs_its_block_is_refused(name):
    with pytest.raises(InputError, match="fits our backbones alone"):
        conv_module(dict(type=name))


def test_every_site_of_cspnext_has_a_layer_of_its_own_that_learns():
    backbone = MODELS.build(CSPNEXT)
    layers = [m.activate for m in backbone.modules() if isinstance(m, ConvModule)]
    assert len({id(layer) for layer in layers if isinstance(layer, AdaShiftB)}) == len(layers) > 30
    sum(y.square().mean() for y in backbone(torch.randn(2, 3, 64, 64))).backward()
    assert all(p.grad.any() for layer in layers for p in layer.parameters())


def test_outside_a_registry_it_refuses_until_it_is_sized():
    model = nn.Sequential(ConvModule(3, 5, 1, act_cfg=B))
    model.append(copy.deepcopy(model[0]))
    for use in (lambda: model(torch.randn(1, 3, 4, 4)), model.state_dict):
        with pytest.raises(InputError, match="size_activations"):
            use()
    size_activations(model)
    assert [module.activate.channels for module in model] == [5, 5]
    assert model[0].activate is not model[1].activate


def test_a_site_that_is_no_conv_module_is_named_when_the_model_is_built():
    init_default_scope("mmpretrain")
    backbone = dict(type="ConvNeXt", arch=dict(depths=[1], channels=[4]), act_cfg=B)
    with pytest.raises(InputError, match=r"at backbone\.stages\.0\.0\.act .* Give channels"):
        MODELS.build(dict(type="ImageClassifier", backbone=backbone))


def test_a_neck_and_a_head_train_save_and_load(projects, capsys):
    project = projects["kitti_materials"]
    option = ["--cfg-options", "model.decode_head.act_cfg.type=AdaShiftB"]
    assert project.train(*option) == 0
    assert weights_of("work/epoch_2.pth")["decode_head.convs.3.activate.shift.out_norm.bias"].any()
    assert project.test("work/epoch_2.pth", *option) == 0
    assert project.test("work/epoch_2.pth") == 1
    assert "activations that the model lacks" in capsys.readouterr().err
    assert project.test(project.checkpoint, *option) == 1
    assert (
        "stock weights at the AdaShiftB sites decode_head.convs.0.activate"
        in capsys.readouterr().err
    )

    weights, _ = train(projects["retinanet"], {"model.neck.act_cfg": B}, work_dir="neck")
    assert weights["neck.lateral_convs.0.activate.shift.out_norm.bias"].any()


def test_a_backbone_is_matched_to_weights_of_its_default_activation():
    config = dict(type="mmdet.MobileNetV2", widen_factor=0.25, out_indices=(2,))
    stock, ours = MODELS.build(config), MODELS.build(dict(config, act_cfg=B))
    ours.load_state_dict(stock.state_dict(), strict=False)
    x = torch.randn(2, 3, 64, 64)
    (found,), (expected,) = ours(x), stock(x)
    assert (found - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize(
    ("config", "shapes"),
    [
        (dict(type="mmdet.YOLOXPAFPN", in_channels=[8, 16], out_channels=8), [(8, 8), (16, 4)]),
        (dict(type="mmdet.YOLOV3Neck", num_scales=1, in_channels=[8], out_channels=[8]), [(8, 8)]),
        (dict(type="mmseg.FCNHead", in_channels=8, channels=16, num_classes=3), [(8, 8)]),
        (
            dict(
                type="mmseg.FCNHead",
                in_channels=8,
                channels=8,
                num_classes=3,
                norm_cfg=dict(type="GN", num_groups=2),
            ),
            [(8, 8)],
        ),
    ],
    ids=["swish", "leaky", "no norm", "group norm"],
)
def test_a_trained_neck_or_head_is_matched(config, shapes):
    init_default_scope(config["type"].partition(".")[0])
    maps = [torch.randn(4, width, side, side) for width, side in shapes]
    stock = settled(MODELS.build(config), maps)
    ours = MODELS.build(dict(config, act_cfg=B)).eval()
    ours.load_state_dict(stock.state_dict(), strict=False)
    assert distance(ours(maps)[-1], stock(maps)[-1]) < 0.02


def test_layers_with_the_same_parameter_names_are_told_apart():
    weights = conv_module(dict(type="FractionalSwish")).state_dict()
    with pytest.raises(InputError, match="has FractionalSwish at activate, but the model has Frac"):
        conv_module(dict(type="FractionalTanh")).load_state_dict(weights)


def test_new_layers_in_a_frozen_stage_are_refused(projects):
    backbone = dict(CSPNEXT, _delete_=True, out_indices=(4,), frozen_stages=1)
    with pytest.raises(InputError, match=r"backbone\.stem\.0\.activate.* would never learn"):
        train(projects["imagenet"], {"model.backbone": backbone})
