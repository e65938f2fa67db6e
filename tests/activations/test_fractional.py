import mpmath
import pytest
import torch
from hypothesis import given, strategies as st
from torch.nn import functional

from mmadashift import (
    FractionalReLU,
    FractionalSoftplus,
    FractionalSwish,
    FractionalTanh,
    FractionalTwoParameter,
)
from mmadashift.errors import InputError

FAMILIES = [
    FractionalReLU,
    FractionalSoftplus,
    FractionalSwish,
    FractionalTanh,
    FractionalTwoParameter,
]


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(
    ("kind", "options", "function"),
    [
        (FractionalSoftplus, {}, lambda x: functional.softplus(x, threshold=50)),
        (FractionalSwish, {}, functional.silu),
        (FractionalTanh, {}, torch.tanh),
        (FractionalTwoParameter, dict(initial_blend=1), lambda x: (2 * x.cosh()).log()),
    ],
)
def test_whole_orders_are_ordinary_derivatives(kind, options, function, order):
    x = torch.linspace(-45, 45, 2001).double().view(1, 1, 1, -1).requires_grad_()
    expected = function(x)
    for _ in range(order):
        (expected,) = torch.autograd.grad(expected.sum(), x, create_graph=True)
    actual = kind(1, order, **options)(x.float())
    torch.testing.assert_close(actual.double(), expected, atol=1e-5, rtol=1e-5)


def test_relu_runs_from_relu_to_the_step():
    x = torch.randn(2, 3, 4, 5)
    assert torch.equal(FractionalReLU(3)(x), x.relu())
    torch.testing.assert_close(FractionalReLU(3, 1)(x), (x > 0).float())


def test_relu_keeps_its_value_and_bounds_its_slope_near_zero():
    x = torch.tensor([1e-12, 1e-4]).view(1, 1, 1, 2).requires_grad_()
    y = FractionalReLU(1, 0.5)(x)
    y.sum().backward()
    assert y.flatten().tolist() == pytest.approx([2 * (v / torch.pi) ** 0.5 for v in (1e-12, 1e-4)])
    assert x.grad.flatten().tolist() == pytest.approx([100 / torch.pi**0.5] * 2)


@given(st.floats(0.01, 0.99), st.booleans(), st.floats(-25, -0.1) | st.floats(0.1, 50))
def test_softplus_is_the_polylogarithm(fraction, above_one, x):
    order = fraction + above_one
    with mpmath.workdps(30):
        expected = float(-mpmath.polylog(1 - mpmath.mpf(order), -mpmath.exp(x)).real)
    actual = FractionalSoftplus(1, order)(torch.full((1, 1, 1, 1), x)).item()
    assert actual == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize("optimizer_type", [torch.optim.SGD, torch.optim.Adam, torch.optim.RMSprop])
def test_an_order_pressed_against_an_edge_stays_in_range_and_can_leave(kind, optimizer_type):
    layer = kind(2)
    optimizer = optimizer_type(layer.parameters(), lr=0.5)
    for sign, edge in ((1, 0), (-1, layer.max_order), (1, 0)):
        for _ in range(30):
            optimizer.zero_grad()
            (sign * layer.order.sum()).backward()
            optimizer.step()
            assert 0 <= layer.order.min() <= layer.order.max() <= layer.max_order
        assert layer.order.tolist() == [edge, edge]


@pytest.mark.parametrize("kind", FAMILIES)
def test_learns_an_order_from_the_edge(kind):
    layer, x = kind(1), torch.linspace(-4, 4, 200).view(1, 1, 1, -1)
    target = kind(1, 0.6)(x).detach()
    optimizer = torch.optim.Adam([layer.raw_order], lr=0.03)
    for _ in range(150):
        optimizer.zero_grad()
        # Called twice, since projecting the order must not invalidate the first call.
        functional.mse_loss((layer(x) + layer(x)) / 2, target).backward()
        optimizer.step()
    assert layer.order.item() == pytest.approx(0.6, abs=0.01)


def test_the_blend_stays_in_range():
    layer, x = FractionalTwoParameter(2), torch.randn(1, 2, 3, 3)
    layer.raw_blend.data = torch.tensor([-3.0, 3.0])
    expected = torch.stack([functional.softplus(x[:, 0]), (2 * x[:, 1].cosh()).log()], dim=1)
    torch.testing.assert_close(layer(x), expected)


def test_a_start_out_of_range_is_refused():
    with pytest.raises(InputError, match="initial_order must lie between 0 and 1"):
        FractionalReLU(3, 1.5)
