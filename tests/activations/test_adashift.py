import pytest
import torch
from hypothesis import given, strategies as st
from mmcv.cnn import ConvModule
from mmengine.model import initialize
from torch import nn
from torch.nn import functional

from mmadashift import AdaShift, AdaShiftB, AdaShiftHybMerge, AdaShiftMA, AdaShiftN1, AdaShiftX
from mmadashift.errors import InputError
from mmadashift.ops.branches import Branch

from .layers import randomised


@given(st.tuples(*[st.integers(1, 4)] * 4))
def test_gradients_on_any_shape(shape):
    layer = AdaShiftB(shape[1], initial_gain=0.7).double()
    assert torch.autograd.gradcheck(layer, torch.randn(shape).double().requires_grad_())


def test_is_silu_without_a_shift():
    x = torch.randn(2, 5, 3, 4)
    torch.testing.assert_close(AdaShiftB(5, initial_gain=0)(x), functional.silu(x))


def test_samples_do_not_mix():
    layer, x = AdaShiftB(5, initial_gain=1), torch.randn(3, 5, 4, 4)
    torch.testing.assert_close(layer(x)[1:2], layer(x[1:2]))


def test_keeps_the_dtype_under_autocast():
    layer, x = AdaShiftB(8, initial_gain=1), torch.randn(2, 8, 5, 5)
    with torch.autocast("cpu", torch.bfloat16):
        y = layer(x.bfloat16())
    assert y.dtype == torch.bfloat16
    torch.testing.assert_close(y.float(), layer(x), atol=0.05, rtol=0.02)


def test_initial_gain_survives_a_reset_of_layer_norms():
    module = ConvModule(3, 4, 1, act_cfg=dict(type="AdaShiftB", channels=4))
    initialize(module, dict(type="Constant", layer="LayerNorm", val=1))
    assert module.activate.shift.out_norm.weight.tolist() == pytest.approx([0.01] * 4)


@pytest.mark.parametrize("shape", [(2, 1, 3, 3), (2, 5, 3, 3), (4, 4, 4)])
def test_refuses_another_shape(shape):
    with pytest.raises(InputError, match=r"\(N, 4, H, W\)"):
        AdaShiftB(4)(torch.zeros(shape))


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ("sigmoid", functional.silu),
        ("gelu", functional.gelu),
        ("mish", functional.mish),
        ("tanh", lambda x: functional.silu(2 * x) / 2),
    ],
)
@pytest.mark.parametrize("kind", [AdaShiftB, AdaShiftMA])
def test_each_gate_with_a_constant_shift(kind, gate, expected):
    layer, x = kind(5, initial_gain=0, gate=gate).double(), torch.randn(2, 5, 9, 4).double()
    nn.init.constant_(layer.shift.out_norm.bias, 0.3)
    torch.testing.assert_close(layer(x), expected(x + 0.3) * x / (x + 0.3))


@pytest.mark.parametrize("kind", [AdaShiftB, AdaShiftMA])
@pytest.mark.parametrize(
    ("prototype", "expected"),
    [
        ("CG1", lambda x: x.sigmoid() * x),
        ("CG2", lambda x: (1.5 * x).sigmoid() * x),
        ("CG3", lambda x: (0.25 * x).sigmoid() * x),
        ("CG4", lambda x: (1.5 * x + 0.25).sigmoid() * x),
        ("CG5", lambda x: (0.25 * x - 2).sigmoid() * x),
        ("CG6", lambda x: functional.silu(x + 0.25)),
        ("CG7", lambda x: (x + 0.25).sigmoid() * (x - 2)),
    ],
)
def test_prototypes_with_constant_shifts(kind, prototype, expected):
    layer, x = kind(5, initial_gain=0, prototype=prototype), torch.randn(2, 5, 9, 4)
    values = {"kappa": 1.5, "shift.out_norm.bias": 0.25, "second_shift.out_norm.bias": -2}
    for name, parameter in layer.named_parameters():
        if name in values:
            nn.init.constant_(parameter, values[name])
    torch.testing.assert_close(layer(x), expected(x))


def test_without_standardisation_the_shift_is_the_scaled_mean():
    layer, x = AdaShiftB(5, initial_gain=2, standardize=False), torch.randn(2, 5, 3, 3) + 1
    torch.testing.assert_close(layer(x), x * (x + 2 * x.mean((2, 3), keepdim=True)).sigmoid())


def test_unstandardised_attention_over_one_token_is_its_norm():
    layer, x = AdaShiftMA(5, initial_gain=2, standardize=False), torch.randn(2, 5, 1, 1)
    nn.init.constant_(layer.shift.v_norm.weight, 3)
    shift = 6 * functional.group_norm(x, 1, eps=1e-6)
    torch.testing.assert_close(layer(x), x * (x + shift).sigmoid())


def test_x_is_ma_with_a_block_diagonal_projection():
    grouped, full = randomised(AdaShiftX(32)), AdaShiftMA(32, projection=True)
    weights = grouped.state_dict()
    blocks = weights["shift.projection.weight"].chunk(16)
    full.load_state_dict(weights | {"shift.projection.weight": torch.block_diag(*blocks)})
    x = torch.randn(2, 32, 9, 8)
    torch.testing.assert_close(grouped(x), full(x))


@pytest.mark.parametrize(("channels", "heads"), [(24, 1), (232, 2), (464, 4), (1024, 16), (131, 1)])
def test_heads_divide_the_channels(channels, heads):
    assert AdaShiftMA(channels).shift.heads == heads


@pytest.mark.parametrize("kind", [AdaShiftN1, AdaShiftHybMerge])
def test_merge_layers_ask_for_both_branches(kind):
    with pytest.raises(InputError, match=r"layer\(main, shortcut\)"):
        kind(4)(torch.zeros(1, 4, 2, 2))


def test_the_hyb_merge_asks_for_its_convolution():
    x = torch.zeros(1, 4, 2, 2)
    with pytest.raises(InputError, match="reads the convolution before it"):
        AdaShiftHybMerge(4)(Branch(x), x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(gate="gleu"), "No gate named 'gleu'.*mean 'gelu'"),
        (dict(shift="AtentionShift"), "mean 'AttentionShift'"),
        (dict(shift=nn.PReLU), "subclass of mmadashift.Shift"),
        (dict(prototype="CG8"), "CG1 to CG7"),
        (dict(shift="AttentionShift", grid=0), "grid must be a positive"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        AdaShift(4, **options)
