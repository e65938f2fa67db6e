import pytest
import torch
import torchvision
from hypothesis import example, given, strategies as st
from mmdet.models import ResNet as DetResNet
from mmengine.model import revert_sync_batchnorm
from mmpretrain.models import ResNet as ClsResNet
from mmseg.models import ResNet as SegResNet
from torch import nn

from mmadashift import AdaShiftB, AdaShiftResNet
from mmadashift.activations.sites.site import sites_in
from mmadashift.errors import InputError
from mmadashift.ops.branches import Branch

from ..tiny import BACKBONE
from .comparing import assert_same_outputs, count_parameters, randomised

NARROW = dict(stem_channels=8, base_channels=4, out_indices=(0, 1, 2, 3))
DILATED = dict(strides=(1, 2, 1, 1), dilations=(1, 1, 2, 4))


def adashift_sites(model):
    return [name for name, module in model.named_modules() if isinstance(module, AdaShiftB)]


@pytest.mark.parametrize(
    ("act_cfg", "counts"),
    [
        ("relu", [10_064_936, 15_995_176, 25_557_032]),
        ("adashift-b", [10_076_584, 16_018_344, 25_602_472]),
        ("adashift-ma", [10_115_624, 16_091_944, 25_742_888]),
        ("adashift-ma-n3", [10_834_984, 17_530_664, 28_348_456]),
        ("adashift-hyb", [10_799_464, 17_459_624, 28_208_744]),
        ("iieu-b", [10_093_928, 16_041_448, 25_636_712]),
    ],
)
def test_parameter_counts_are_the_authors(act_cfg, counts):
    head = nn.Linear(2048, 1000)
    models = [AdaShiftResNet(depth, act_cfg) for depth in (14, 26, 50)]
    assert [count_parameters(model, head) for model in models] == counts


@pytest.mark.parametrize("stock_type", [ClsResNet, DetResNet, SegResNet])
@pytest.mark.parametrize(
    "options",
    [
        *(dict(depth=depth) for depth in (18, 34, 50, 101, 152)),
        dict(depth=50, style="caffe", frozen_stages=1, norm_eval=True),
        dict(depth=50, norm_cfg=dict(type="GN", num_groups=2)),
        dict(depth=50, **DILATED),
        dict(depth=18, **DILATED),
        dict(depth=50, deep_stem=True, avg_down=True),
        dict(depth=18, deep_stem=True, avg_down=True, frozen_stages=0),
    ],
    ids=str,
)
def test_with_relu_it_is_the_stock_resnet(stock_type, options):
    options = {**NARROW, "norm_eval": False, **options}
    stock = randomised(stock_type(**options))
    ours = AdaShiftResNet(act_cfg=dict(type="ReLU"), **options)
    ours.load_state_dict(stock.state_dict(), strict=True)
    if stock_type is ClsResNet or "deep_stem" not in options:
        assert list(ours.state_dict()) == list(stock.state_dict())
    assert_same_outputs(ours, stock)


@pytest.mark.parametrize(
    ("stock_type", "options"),
    [
        (ClsResNet, dict(depth=50, drop_path_rate=0.5)),
        (SegResNet, dict(depth=50, contract_dilation=True, **DILATED)),
        (SegResNet, dict(depth=18, contract_dilation=True, **DILATED)),
    ],
)
def test_options_of_one_library(stock_type, options):
    stock = randomised(stock_type(**NARROW, **options))
    ours = AdaShiftResNet(act_cfg="relu", **NARROW, **options)
    ours.load_state_dict(stock.state_dict())
    assert_same_outputs(ours, stock)


@pytest.mark.parametrize("depth", [18, 50])
def test_adashift_runs_wherever_torchvision_calls_relu(depth):
    class InTurn(nn.Module):
        def __init__(self, layers):
            super().__init__()
            self.layers = iter(layers)

        def forward(self, x):
            return next(self.layers)(x)

    ours = randomised(AdaShiftResNet(depth)).eval()
    stock = torchvision.models.get_model(f"resnet{depth}").eval()
    stock.load_state_dict(ours.state_dict(), strict=False)
    stock.fc = nn.Identity()
    for name, owner in list(stock.named_modules()):
        if hasattr(owner, "relu"):
            children = ours.get_submodule(name).children()
            owner.relu = InTurn([child for child in children if isinstance(child, AdaShiftB)])
    x = torch.randn(1, 3, 40, 40)
    torch.testing.assert_close(ours(x)[-1].mean((2, 3)), stock(x))


@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70), st.booleans())
@example(1, 1, 1, False)
@example(1, 1, 1, True)
def test_trains_at_any_batch_and_image_size(batch, height, width, deep_stem):
    model = AdaShiftResNet(**BACKBONE, deep_stem=deep_stem, avg_down=deep_stem)
    output = model(torch.randn(batch, 3, height, width))[-1]
    assert output.shape == (batch, 128, -(-height // 32), -(-width // 32))
    output.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(("stock_stages", "count"), [(-1, 13), (0, 12), (1, 9), (4, 0)])
def test_stock_stages_keep_relu(stock_stages, count):
    everywhere = adashift_sites(AdaShiftResNet(**BACKBONE))
    sites = adashift_sites(AdaShiftResNet(**BACKBONE, stock_stages=stock_stages))
    assert set(sites) == set(sorted(everywhere)[13 - count :])


def test_a_config_per_site():
    act_cfg = dict(stem=dict(type="SiLU"), act3=dict(type="AdaShiftB", initial_gain=0.5))
    model = AdaShiftResNet(**BACKBONE, act_cfg=act_cfg)
    assert isinstance(model.act1, nn.SiLU)
    assert isinstance(model.layer1[0].act1, nn.ReLU)
    assert adashift_sites(model) == [f"layer{stage}.0.act3" for stage in (1, 2, 3, 4)]
    assert model.layer4[0].act3.shift.out_norm.weight.tolist() == [0.5] * 128


@pytest.mark.parametrize("deep_stem", [False, True])
def test_frozen_stages_freeze_their_activations(deep_stem):
    model = AdaShiftResNet(**BACKBONE, frozen_stages=1, deep_stem=deep_stem)
    model.train()
    for name, parameter in model.named_parameters():
        assert parameter.requires_grad == name.startswith(("layer2", "layer3", "layer4")), name


def test_checkpointing_gives_the_same_gradients_and_keeps_less():
    x, gradients, kept = torch.randn(2, 3, 64, 64), [], []

    def keep(tensor):
        kept[-1] += tensor.numel()
        return tensor

    for with_cp in (False, True):
        torch.manual_seed(0)
        model = AdaShiftResNet(**BACKBONE, with_cp=with_cp, drop_path_rate=0.3)
        kept.append(0)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            output = model(x)[-1]
        output.square().sum().backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)
    assert kept[1] < 0.7 * kept[0]


def test_sync_batchnorm_reverts_to_batchnorm():
    plain = randomised(AdaShiftResNet(**BACKBONE))
    reverted = revert_sync_batchnorm(AdaShiftResNet(**BACKBONE, norm_cfg=dict(type="SyncBN")))
    reverted.load_state_dict(plain.state_dict())
    assert_same_outputs(reverted, plain)


@pytest.mark.parametrize(("options", "gain"), [({}, 1), (dict(zero_init_residual=True), 0)])
def test_initial_values(options, gain):
    model = AdaShiftResNet(14, **options)
    model.init_weights()
    block = model.layer4[0]
    assert block.bn3.weight.unique().tolist() == [gain]
    assert block.act3.shift.out_norm.weight.unique().tolist() == pytest.approx([0.01])
    assert block.conv3.weight.std().item() == pytest.approx((2 / 2048) ** 0.5, rel=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(depth=20), "depth must be one of"),
        (dict(stock_stages=5), "between -1 and 4"),
        (dict(act_cfg="adashift_b"), "mean 'adashift-b'.*Choose from relu, adashift-b"),
        (dict(act_cfg=None), "scheme name or a dict"),
        (dict(act_cfg=dict(type="AdaShiftQ")), "No activation named 'AdaShiftQ'"),
        (dict(act_cfg=dict(type="AdaShiftB", channels=8)), "Leave channels out"),
        (dict(act_cfg=dict(act4=dict(type="ReLU"))), "no site 'act4'"),
        (dict(act_cfg=dict(act1="relu")), "must be a dict with a type"),
        (dict(act_cfg=dict(type="ReLU", act1=dict(type="SiLU"))), "_delete_=True"),
        (dict(act_cfg=dict(type="AdaShiftB", scheme="relu")), "_delete_=True"),
        (dict(act_cfg=dict(type="AdaShiftMA", gird=8)), "no option 'gird'.*mean 'grid'"),
        (dict(act_cfg=dict(scheme="adashift-b", released=True)), "no option 'released'"),
        (dict(act_cfg=dict(type="AdaShiftN1")), "act3 alone, not stem"),
        (dict(depth=18, act_cfg=dict(act2=dict(type="SiLU"))), "has no act2"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        AdaShiftResNet(**{**BACKBONE, **options})


def test_hyb_starts_as_its_authors_do():
    model = AdaShiftResNet(14, "adashift-hyb")
    model.init_weights()
    block = model.layer4[0]
    assert not block.bn3.weight.any()
    for weight in (block.conv1.weight, block.conv3.weight, block.act1.shift.projection.weight):
        assert weight.std().item() == pytest.approx(0.02, rel=0.01)
    gains = [
        layer.shift.out_norm.weight[0].item() for layer in (block.act1, block.act2, block.act3)
    ]
    assert gains == pytest.approx([1, 0.01, 1e-6])


def test_iieu_starts_its_convolutions_as_torch_does():
    model = AdaShiftResNet(14, "iieu-b")
    model.init_weights()
    expected = nn.Conv2d(512, 2048, 1).weight.std().item()
    assert model.layer4[0].conv3.weight.std().item() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("depth", "act_cfg", "expected"),
    [
        (14, "adashift-ma-n1", "AdaShiftMA AdaShiftMA AdaShiftMA AdaShiftN1"),
        (14, "adashift-ma-n2", "AdaShiftN2 AdaShiftN2 AdaShiftN2 AdaShiftMA"),
        (14, "acon-c", "ReLU ReLU AconC ReLU"),
        (14, "meta-acon", "ReLU ReLU MetaAconC ReLU"),
        (18, "acon-c", "AconC AconC AconC AconC"),
        (14, dict(type="Mish"), "Mish Mish Mish Mish"),
    ],
)
def test_placement(depth, act_cfg, expected):
    sites = sites_in(AdaShiftResNet(**{**BACKBONE, "depth": depth}, act_cfg=act_cfg))
    assert [type(site.layer).__name__ for site in sites[:4]] == expected.split()


def test_a_scheme_option_reaches_the_layers_that_take_it():
    act_cfg = dict(scheme="adashift-ma-n3", released=True, gate="gelu")
    block = AdaShiftResNet(**BACKBONE, act_cfg=act_cfg).layer1[0]
    assert block.act3.shift.released
    assert {type(layer.gate).__name__ for layer in (block.act1, block.act3)} == {"GELUGate"}


@pytest.mark.parametrize("act_cfg", ["adashift-ma-n3", "adashift-hyb", "iieu-b"])
@pytest.mark.parametrize("index", [0, 1])
def test_blocks_give_each_layer_what_it_reads(act_cfg, index):
    block = randomised(AdaShiftResNet(26, act_cfg, **NARROW)).eval().layer2[index]

    def step(conv, norm, x):
        return Branch(norm(conv(x)), conv=conv, conv_input=x)

    x = torch.randn(2, block.in_channels, 9, 7)
    hidden = block.act2(step(block.conv2, block.bn2, block.act1(step(block.conv1, block.bn1, x))))
    main = step(block.conv3, block.bn3, hidden)
    shortcut = x if index else step(*block.downsample, x)
    if act_cfg == "iieu-b":
        expected = block.act3(main) + (x if index else block.act_res(shortcut))
    else:
        expected = block.act3(main, shortcut)
    torch.testing.assert_close(block(x), expected)
