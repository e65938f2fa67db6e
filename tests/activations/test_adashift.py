import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.cnn import ConvModule
from mmengine.model import initialize
from torch.nn import functional

from mmadashift import AdaShiftB
from mmadashift.errors import InputError

from ..tiny import ROOT


def test_matches_the_authors_layer():
    vector = {k: torch.from_numpy(v) for k, v in np.load(ROOT / "tests/vectors/b.npz").items()}
    layer = AdaShiftB(6).double()
    norm = layer.shift.out_norm
    norm.load_state_dict(dict(weight=vector["out_gain"], bias=vector["out_bias"]))
    x = vector["x"].requires_grad_()
    y = layer(x)
    y.backward(vector["upstream"])
    actual = dict(y=y, grad_x=x.grad, grad_out_gain=norm.weight.grad, grad_out_bias=norm.bias.grad)
    for name, value in actual.items():
        assert ((value - vector[name]).abs() / vector[name].abs().clamp(min=1)).max() < 1e-9, name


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
