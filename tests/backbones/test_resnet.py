import pytest
import torch
import torchvision
from hypothesis import example, given
from hypothesis import strategies as st
from mmdet.models import ResNet as DetResNet
from mmengine.model import revert_sync_batchnorm
from mmpretrain.models import ResNet as ClsResNet
from mmseg.models import ResNet as SegResNet
from torch import nn

from mmadashift import AdaShiftB, AdaShiftResNet
from mmadashift.errors import InputError

from ..tiny import BACKBONE

NARROW = dict(stem_channels=8, base_channels=4, out_indices=(0, 1, 2, 3))
DILATED = dict(strides=(1, 2, 1, 1), dilations=(1, 1, 2, 4))


def randomised(model):
    """Make every norm and shift differ, so that a swapped or skipped one shows."""
    for value in model.state_dict().values():
        if value.ndim == 1:
            value.uniform_(0.5, 1.0)
    return model


def assert_same_outputs(ours, stock):
    x = torch.randn(2, 3, 67, 45)
    for training in (False, True):
        outputs = []
        for model in (ours, stock):
            model.train(training)
            torch.manual_seed(1)
            outputs.append(model(x))
        torch.testing.assert_close(*outputs, rtol=0, atol=0)


def adashift_sites(model):
    return [name for name, module in model.named_modules() if isinstance(module, AdaShiftB)]


@pytest.mark.parametrize(
    ("depth", "act_cfg", "count"),
    [
        (14, "relu", 10_064_936),
        (26, "relu", 15_995_176),
        (50, "relu", 25_557_032),
        (14, "adashift-b", 10_076_584),
        (26, "adashift-b", 16_018_344),
        (50, "adashift-b", 25_602_472),
    ],
)
def test_parameter_counts_are_the_authors(depth, act_cfg, count):
    model = nn.ModuleList([AdaShiftResNet(depth, act_cfg), nn.Linear(2048, 1000)])
    assert sum(parameter.numel() for parameter in model.parameters()) == count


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
        (dict(act_cfg="adashift_b"), "Choose from relu, adashift-b"),
        (dict(act_cfg=None), "scheme name or a dict"),
        (dict(act_cfg=dict(type="AdaShiftQ")), "No activation named 'AdaShiftQ'"),
        (dict(act_cfg=dict(type="AdaShiftB", channels=8)), "Leave channels out"),
        (dict(act_cfg=dict(act4=dict(type="ReLU"))), "no site 'act4'"),
        (dict(act_cfg=dict(act1="relu")), "must be a dict with a type"),
        (dict(act_cfg=dict(type="ReLU", act1=dict(type="SiLU"))), "_delete_=True"),
        (dict(depth=18, act_cfg=dict(act2=dict(type="SiLU"))), "has no act2"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        AdaShiftResNet(**{**BACKBONE, **options})
