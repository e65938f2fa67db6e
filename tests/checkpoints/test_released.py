"""Each file in released/ was written by the release of its format. Never write one again."""

import shutil

import pytest
import torch
from mmengine.registry import MODELS
from mmengine.runner import load_checkpoint
from mmpretrain.models.backbones.resnet import Bottleneck, ResNet
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision.models import resnet

from mmadashift import AdaShift, AdaShiftResNet, restore, swap_activations
from mmadashift.activations.variants import UnshiftedSiLU
from mmadashift.checkpoints.loading import load_model
from mmadashift.checkpoints.reading import read_checkpoint
from mmadashift.errors import InputError

from ..tiny import ROOT, weights_of
from .released_models import TINY_18, Looping, swapped, tiny_torchvision_18

FORMAT_1 = str(ROOT / "tests/checkpoints/released/format_1.pth")
FORMAT_2_SCHEMES = """adashift-b adashift-ma adashift-hyb adashift-x fractional-relu swish acon-c
fractional-softplus fractional-tanh fractional-swish fractional-two-parameter meta-acon smu smu-1
erfact pserf pwlu iieu-b silu"""
FORMAT_2_RUN = [
    *("model.backbone.act_cfg=adashift-ma", "model.backbone.base_channels=1"),
    *("model.head.in_channels=32", "model.head.num_classes=5"),
]
NOTES = ("activation_record", "weight_sample")
TWO_STAGES = dict(stem_channels=2, base_channels=1, num_stages=2, strides=(1, 2), dilations=(1, 1))


def format_1_model(silu=None, **options):
    silu, adashift = silu or dict(type="SiLU"), dict(type="AdaShiftB", **options)
    act_cfg = dict(stem=silu, act1=silu, act3=adashift)
    backbone = AdaShiftResNet(14, act_cfg, frozen_stages=1, **TWO_STAGES)
    return nn.ModuleDict(dict(backbone=backbone)).eval()


@pytest.mark.parametrize(
    "load",
    [
        lambda model, weights: load_model(model, weights, FORMAT_1, trained=True),
        lambda model, weights: load_checkpoint(model, FORMAT_1, strict=True),
        lambda model, weights: model.load_state_dict(weights),
    ],
)
def test_format_1_gives_its_output(load):
    checkpoint, model = read_checkpoint(FORMAT_1), format_1_model()
    load(model, checkpoint["state_dict"])
    torch.testing.assert_close(model.backbone(checkpoint["input"])[-1], checkpoint["output"])


def test_format_1_gives_its_output_under_the_silu_scheme_too():
    checkpoint, model = read_checkpoint(FORMAT_1), format_1_model(silu=dict(type=UnshiftedSiLU))
    load_model(model, checkpoint["state_dict"], FORMAT_1, trained=True)
    torch.testing.assert_close(model.backbone(checkpoint["input"])[-1], checkpoint["output"])


def test_format_1_is_known_to_have_the_sigmoid_gate():
    with pytest.raises(InputError, match="SigmoidGate"):
        load_checkpoint(format_1_model(gate="mish"), FORMAT_1)


def format_2_model():
    """A tiny backbone for each scheme, and for each option that the record names."""
    options = [
        *(dict(gate=gate) for gate in ("gelu", "mish", "tanh")),
        *(dict(prototype=name) for name in ("CG2", "CG7")),
        dict(standardize=False, released=True),
    ]
    configs = [
        *FORMAT_2_SCHEMES.split(),
        *(dict(each, scheme="adashift-ma-n3") for each in options),
    ]
    one_stage = TWO_STAGES | dict(base_channels=2, num_stages=1, strides=(1,), dilations=(1,))
    return nn.ModuleList(AdaShiftResNet(14, config, **one_stage) for config in configs).eval()


def test_format_2_gives_its_outputs():
    weights = read_checkpoint(str(ROOT / "tests/checkpoints/released/format_2.safetensors"))
    weights = weights["state_dict"]
    x, expected, model = weights.pop("input"), weights.pop("outputs"), format_2_model()
    model.load_state_dict(weights)
    outputs = torch.cat([backbone(x)[0] for backbone in model])
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-4)


def conv_modules():
    act_cfg = dict(type="AdaShiftB")
    options = dict(num_stages=2, strides=(1, 1), downsamples=(True,), base_channels=2)
    counts = dict(
        enc_num_convs=(1, 1), dec_num_convs=(1,), enc_dilations=(1, 1), dec_dilations=(1,)
    )
    unet = MODELS.build(dict(type="UNet", _scope_="mmseg", act_cfg=act_cfg, **options, **counts))
    unet.eval()  # mmseg's returns None.
    return unet


def format_3_model():
    """Our backbone, its control, and swapped layers with each of the matched buffers."""
    one_stage = TWO_STAGES | dict(base_channels=2, num_stages=1, strides=(1,), dilations=(1,))
    stocks = (nn.ReLU6(), nn.LeakyReLU(0.1), nn.Hardswish(), nn.GELU())
    steps = [step for stock in stocks for step in (nn.Conv2d(3, 3, 1), stock)]
    plain = nn.Sequential(*steps, nn.Conv2d(3, 8, 4, 4), resnet.Bottleneck(8, 2))
    swapped = swap_activations(plain, "adashift-b", torch.ones(1, 3, 16, 16), verbose=False)
    ours = [AdaShiftResNet(14, scheme, **one_stage) for scheme in ("adashift-ma", "silu")]
    return nn.ModuleList([*ours, swapped]).eval()


@pytest.mark.parametrize(
    ("file", "build", "call"),
    [
        ("format_2_conv_modules", conv_modules, lambda model, x: model(x)[-1]),
        ("format_3", format_3_model, lambda m, x: torch.cat([m[0](x)[0], m[1](x)[0], m[2](x)])),
        ("format_3_shared", lambda: swapped(Looping()), lambda model, x: model(x)),
        ("format_4", format_3_model, lambda m, x: torch.cat([m[0](x)[0], m[1](x)[0], m[2](x)])),
    ],
)
def test_other_released_files_give_their_outputs(file, build, call):
    weights = load_file(ROOT / f"tests/checkpoints/released/{file}.safetensors")
    x, expected, model = weights.pop("input"), weights.pop("outputs"), build()
    # Whatever it was matched to before must go.
    for layer in (m for m in model.modules() if isinstance(m, AdaShift)):
        layer.set_curve(sharpness=9, ceiling=0.1)
    model.load_state_dict(weights)
    torch.testing.assert_close(call(model, x), expected, atol=1e-4, rtol=1e-4)


def test_a_swapped_model_of_format_3_is_restored():
    weights = load_file(ROOT / "tests/checkpoints/released/format_3_shared.safetensors")
    x, expected = weights.pop("input"), weights.pop("outputs")
    torch.testing.assert_close(restore(Looping(), weights)(x), expected)


@pytest.mark.parametrize("source", ["ours", "swapped"])
def test_a_resnet_of_format_3_opens_under_the_other_names(source):
    weights = load_file(ROOT / "tests/checkpoints/released/format_3_resnets.safetensors")
    x, expected = weights["input"], weights[f"{source}_outputs"]
    weights = {k.removeprefix(f"{source}."): v for k, v in weights.items() if f"{source}." in k}
    ours = AdaShiftResNet(18, **TINY_18).eval()
    ours.load_state_dict(weights)
    torch.testing.assert_close(ours(x)[0], expected)
    torch.testing.assert_close(restore(tiny_torchvision_18(), weights)(x), expected)


def test_a_format_2_training_run_resumes(projects):
    shutil.copytree(ROOT / "tests/checkpoints/released/format_2_run", "work")
    assert projects["imagenet"].train("--resume", "--cfg-options", *FORMAT_2_RUN) == 0
    before, after = (torch.load(f"work/epoch_{epoch}.pth") for epoch in (1, 2))
    assert after["meta"]["iter"] == 2 * before["meta"]["iter"]
    assert before["meta"]["mmadashift"]["format"] == 2
    assert before["meta"]["mmadashift"]["act_cfg"] == "adashift-ma"


def test_a_run_of_release_0_4_resumes_to_where_that_release_took_it(projects, capsys):
    """Its optimiser has a group for each parameter, and is not fused."""
    shutil.copytree(ROOT / "tests/checkpoints/released/format_3_run", "work")
    options = """model.backbone.base_channels=1 model.backbone.stem_channels=2
        model.head.in_channels=32 model.head.num_classes=5 train_dataloader.batch_size=4
        train_dataloader.dataset.pipeline=[dict(type='LoadImageFromFile'),dict(type='PackInputs')]
        optim_wrapper.paramwise_cfg.custom_keys=dict(head=dict(lr_mult=3))
        auto_scale_lr.enable=False train_cfg.max_epochs=3"""
    assert projects["imagenet"].train("--resume", "--cfg-options", *options.split()) == 0
    assert "Changed since" not in capsys.readouterr().out
    expected = load_file(ROOT / "tests/checkpoints/released/format_3_run_end.safetensors")
    del expected["backbone.activation_record"]
    found = {k: v for k, v in weights_of("work/epoch_3.pth").items() if not k.endswith(NOTES)}
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_a_later_format_asks_for_an_upgrade():
    torch.save(
        dict(state_dict=dict(x=torch.ones(1)), meta=dict(mmadashift=dict(format=5))), "new.pth"
    )
    with pytest.raises(InputError, match=r"new\.pth has checkpoint format 5.*Upgrade"):
        read_checkpoint("new.pth")


def test_format_1_is_known_by_its_keys_in_a_file_without_metadata():
    checkpoint, model = torch.load(FORMAT_1), format_1_model()
    save_file(dict(checkpoint["state_dict"]), "bare.safetensors")
    load_model(model, read_checkpoint("bare.safetensors")["state_dict"], "bare", trained=True)
    torch.testing.assert_close(model.backbone(checkpoint["input"])[-1], checkpoint["output"])


def test_format_1_with_torchs_layers_alone_is_known_by_its_modules():
    weights = torch.load(FORMAT_1)["state_dict"]
    for key in [key for key in weights if ".shift." in key]:
        del weights[key]
    torch.save(weights, "silu.pth")
    torch.save(dict(weights), "stock.pth")
    backbone = AdaShiftResNet(14, dict(type="SiLU"), **TWO_STAGES)
    model = nn.ModuleDict(dict(backbone=backbone))
    load_model(model, read_checkpoint("silu.pth")["state_dict"], "silu.pth", trained=True)
    with pytest.raises(InputError, match="stock weights"):
        load_model(model, read_checkpoint("stock.pth")["state_dict"], "stock.pth", trained=True)


def test_timms_resnet_is_not_taken_for_format_1():
    timm = pytest.importorskip("timm")
    weights = timm.create_model("resnet14t", drop_path_rate=0.1).state_dict()
    torch.save(weights, "timm.pth")
    assert read_checkpoint("timm.pth")["state_dict"].keys() == weights.keys()


def test_a_stock_backbone_does_not_drop_the_shifts_of_format_1():
    class Narrow(ResNet):
        arch_settings = {14: (Bottleneck, (1, 1, 1, 1))}  # noqa: RUF012

    model = nn.ModuleDict(dict(backbone=Narrow(14, out_indices=(1,), **TWO_STAGES)))
    with pytest.raises(InputError, match="activations that the model lacks"):
        load_model(model, read_checkpoint(FORMAT_1)["state_dict"], FORMAT_1, trained=True)
