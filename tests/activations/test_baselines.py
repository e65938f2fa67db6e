import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from mmadashift import IIEUB, PWLU, SMU, SMU1, ErfAct, LearnableSwish, MetaAconC, Pserf
from mmadashift.ops.branches import convolve

from .layers import randomised


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (LearnableSwish, lambda x: x / (1 + math.exp(-x))),
        (SMU, lambda x: (1.01 * x + 0.99 * x * math.erf(2.5 * 0.99 * x)) / 2),
        (SMU1, lambda x: max(x, 0.01 * x)),
        (ErfAct, lambda x: x * math.erf(0.75 * math.exp(0.75 * x))),
        (Pserf, lambda x: x * math.erf(1.25 * math.log1p(math.exp(0.85 * x)))),
        (PWLU, lambda x: max(x, 0)),
    ],
)
def test_starting_curves(kind, expected):
    x = torch.linspace(-40, 40, 801)
    actual = kind(1)(x.view(1, 1, 1, -1)).flatten().tolist()
    assert actual == pytest.approx([expected(value) for value in x.tolist()], rel=1e-5, abs=1e-5)


def test_meta_acon_at_batch_one_trains_on_its_running_statistics():
    layer, x = randomised(MetaAconC(5)), torch.randn(1, 5, 4, 4)
    layer(torch.randn(4, 5, 4, 4))
    torch.testing.assert_close(layer(x), layer.eval()(x))


def test_pwlu_interpolates_and_extends():
    layer, x = randomised(PWLU(2)).requires_grad_(False), 4 * torch.randn(1, 2, 1, 200)
    for channel, heights in enumerate(layer.heights.view(2, 17)):
        left, right = layer.left[channel], layer.right[channel]
        knots = [left - 100, *np.linspace(left.item(), right.item(), 17), right + 100]
        below = heights[0] - 100 * layer.left_slope[channel]
        above = heights[-1] + 100 * layer.right_slope[channel]
        expected = np.interp(x[0, channel, 0], knots, [below, *heights, above])
        np.testing.assert_allclose(layer(x)[0, channel, 0], expected, atol=1e-5)


def test_pwlu_has_one_slope_at_its_bounds():
    x = torch.tensor([-3.0, 3.0]).view(1, 1, 1, 2).requires_grad_()
    PWLU(1)(x).sum().backward()
    assert x.grad.flatten().tolist() == [0, 1]


def test_pwlu_warms_up_as_relu_and_then_covers_its_input():
    layer = PWLU(2)
    layer.is_warming_up = True
    x = torch.randn(4, 2, 50, 50) * torch.tensor([0.1, 2]).view(2, 1, 1) + 1
    for _ in range(100):
        y = layer(x)
    y.sum().backward()
    assert torch.equal(y, x.relu())
    assert not any(parameter.grad.any() for parameter in layer.parameters())
    layer.align()
    assert [*layer.left.tolist(), *layer.right.tolist()] == pytest.approx(
        [0.7, -5, 1.3, 7], abs=0.1
    )
    # 0 is no longer a knot, so the corner is cut by up to a quarter of a piece.
    torch.testing.assert_close(layer(x), x.relu(), atol=0.2, rtol=0.4)


@pytest.mark.parametrize("options", [dict(groups=2), dict(dilation=2, stride=2), dict(groups=6)])
def test_iieu_scores_by_the_cosine_between_window_and_filter(options):
    conv, layer = nn.Conv2d(6, 6, 3, bias=False, **options), IIEUB(6)
    nn.init.constant_(layer.bound, -10)
    nn.init.zeros_(layer.out_norm.weight)
    x = torch.randn(2, 6, 9, 9)
    windows = functional.unfold(x, 3, conv.dilation, 0, conv.stride).unflatten(1, (conv.groups, -1))
    windows = windows.repeat_interleave(6 // conv.groups, dim=1)
    cosine = functional.cosine_similarity(windows, conv.weight.flatten(1)[None, :, :, None], dim=2)
    expected = conv(x) * (cosine.view_as(conv(x)) + 0.5)
    torch.testing.assert_close(layer(convolve(conv, None, x)), expected)
