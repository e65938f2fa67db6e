"""The kernels against the plain path: Numba's, Triton's on a card, and Triton's interpreted."""

import copy

import pytest
import torch
from hypothesis import given, settings, strategies as st

from ..sampling import slow
from .conftest import IS_INTERPRETED
from .sites import CURVES, LAYERS, NORMS, Site, assert_fused_equals_plain, plain, results

pytestmark = pytest.mark.usefixtures("on_kernels")
LAYOUTS = [torch.contiguous_format, torch.channels_last]
each_layout = pytest.mark.parametrize("layout", LAYOUTS, ids=["nchw", "nhwc"])


def maps(site, shape, layout=torch.contiguous_format, dtype=torch.float32):
    return [torch.randn(shape).to(dtype, memory_format=layout) for _ in site.norms]


@pytest.mark.parametrize("layer", LAYERS)
@settings(max_examples=3 if IS_INTERPRETED else 40)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(3, 40), st.integers(1, 23), st.integers(1, 37)),
    layout=st.sampled_from(LAYOUTS),
    norm=st.sampled_from(list(NORMS)),
    shortcut=st.sampled_from([None, *NORMS]),
    drop_path=st.booleans(),
)
def test_random_sites(device, layer, shape, layout, norm, shortcut, drop_path):
    torch.manual_seed(0)
    site = Site(layer, shape[1], norm, shortcut, drop_path)
    # Batch statistics of two values, and norms across means that are nearly 0, magnify rounding.
    assert_fused_equals_plain(site, maps(site, shape, layout), device, tolerance=2e-3)


@each_layout
@pytest.mark.parametrize(
    ("layer", "shape", "norm", "shortcut"),
    [
        ("b", (2, 5, 47, 49), "training", "training"),
        ("b", (2, 19, 5, 3), "frozen", "none"),
        ("b", (1, 19, 1, 1), "training", None),
        ("ma", (2, 17, 15, 37), "running", "training"),
        ("ma", (2, 17, 7, 7), "frozen", "frozen"),
        ("ma", (4, 5, 1, 1), "none", None),
        ("n1", (2, 5, 9, 3), "training", "none"),
        ("hyb", (2, 5, 9, 3), "training", "training"),
        ("relu", (2, 5, 9, 3), "training", "none"),
        ("swish", (2, 5, 9, 3), "none", "training"),
    ],
)
def test_chosen_sites_closely(device, layout, layer, shape, norm, shortcut):
    site = Site(layer, shape[1], norm, shortcut, drop_path=shortcut == "training")
    actual = assert_fused_equals_plain(site, maps(site, shape, layout), device, tolerance=3e-5)
    for name in ("y", "inferred", "input 0"):
        assert actual[name].is_contiguous(memory_format=layout)


@pytest.mark.pairwise
@each_layout
@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize(
    ("layer", "norm"), [("b", "frozen"), ("ma", "training"), ("unshifted", "training")]
)
def test_matched_sites(device, layout, curve, layer, norm):
    site = Site(layer, 19, norm, "none", curve=curve)
    assert_fused_equals_plain(site, maps(site, (2, 19, 5, 9), layout), device, tolerance=3e-5)


@pytest.mark.parametrize("layer", ["relu", "swish", "softplus", "b"])
def test_large_values(device, layer):
    site = Site(layer, 5, "none")
    assert_fused_equals_plain(site, [50 * torch.randn(2, 5, 6, 7)], device, tolerance=3e-5)


@each_layout
@pytest.mark.parametrize("layer", ["b", slow("ma")])
@pytest.mark.parametrize("dtype", [slow(torch.float16), torch.bfloat16], ids=str)
def test_half_precision(device, layer, layout, dtype):
    site = Site(layer, 19, shortcut="none")
    inputs = maps(site, (2, 19, 9, 11), layout, dtype)
    assert_fused_equals_plain(site, inputs, device, tolerance=2 * torch.finfo(dtype).eps)


@each_layout
def test_sliced_and_mixed_inputs(device, layout):
    site = Site("ma", 6, shortcut="training")
    whole = torch.randn(3, 12, 11, 20).to(memory_format=layout)
    assert_fused_equals_plain(site, [whole[1:, ::2, 2:, ::2], torch.randn(2, 6, 10, 9).mT], device)


@each_layout
@pytest.mark.parametrize("layer", ["b", "ma"])
def test_a_mean_of_1000_with_a_spread_of_1(device, layer, layout):
    site = Site(layer, 4)
    (x,) = maps(site, (2, 4, 30, 40), layout)
    actual = assert_fused_equals_plain(site, [x + 1000], device, tolerance=1e-3)
    expected = 0.9 + 0.1 * (x + 1000).double().var(dim=(0, 2, 3)).float()
    torch.testing.assert_close(actual["norms.0.running_var"].cpu(), expected)


@pytest.mark.pairwise
@each_layout
@pytest.mark.parametrize("layer", ["b", "ma", "relu", "swish"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_what_is_not_finite_reaches_the_loss_scaler(device, layout, layer, bad):
    site = Site(layer, 3, "running").to(device)
    x = torch.randn(2, 3, 4, 5, device=device).to(memory_format=layout)
    spoiled, upstream = x.clone(), torch.ones_like(x)
    x[0, 1, 2, 3], spoiled[0, 1, 2, 3] = 5, bad
    forward, _ = results(copy.deepcopy(site), [spoiled], upstream)
    for name in ("y", "inferred"):
        assert not forward[name][0, 1, 2, 3].isfinite()
        assert forward[name][1].isfinite().all()
    upstream[0, 1, 2, 3] = bad
    backward, _ = results(site, [x], upstream)
    assert not backward["input 0"][0, 1, 2, 3].isfinite()
    assert not backward["norms.0.weight"][1].isfinite()


@pytest.mark.parametrize("layer", ["b", "ma", "swish"])
def test_a_second_backward_pass_repeats_the_first_exactly(device, layer):
    site = Site(layer, 5, shortcut="none").to(device)
    inputs = [x.to(device).requires_grad_() for x in maps(site, (2, 5, 9, 8))]
    y, leaves = site(*inputs), [*inputs, *site.parameters()]
    upstream = torch.randn_like(y)
    kept = upstream.clone()
    first, second = (torch.autograd.grad(y, leaves, upstream, retain_graph=True) for _ in range(2))
    torch.testing.assert_close((first, upstream), (second, kept), rtol=0, atol=0)


def test_a_loss_on_the_shift_alone(device):
    site, shifts = Site("b", 5).to(device), []
    site(torch.randn(2, 5, 3, 4, device=device))
    site.layer.shift.register_forward_hook(lambda module, tokens, shift: shifts.append(shift))
    x = torch.randn(2, 5, 3, 4, device=device, requires_grad=True)
    site(x), plain(site, x)
    gradients = [
        torch.autograd.grad(each.square().sum(), (x, site.norms[0].bias)) for each in shifts
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
