import copy
import pickle
from contextlib import nullcontext

import pytest
import torch
from mmengine.model import initialize
from torch.func import functional_call

from mmadashift.ops.fused.dispatch import fused_kernels

from ..sampling import slow
from ..tiny import assert_same_weights
from .layers import LAYERS, Site, layer_id, randomised

pytestmark = pytest.mark.parametrize("config", LAYERS, ids=layer_id)
FLOAT16 = pytest.param(
    torch.float16, marks=pytest.mark.skipif(torch.__version__ < "2.2", reason="no fp16 on its CPU")
)


@pytest.fixture(params=["plain", slow("fused")])
def path(request):
    """The kernels of each precision take long to compile."""
    with fused_kernels(request.param == "fused"):
        yield


def assert_trains(site, x, autocast=torch.float32):
    x = x.requires_grad_()
    site.zero_grad()
    with nullcontext() if autocast == torch.float32 else torch.autocast("cpu", autocast):
        y = site(x)
    assert (y.shape, y.dtype) == (x.shape, x.dtype)
    y.float().sum().backward()
    results = dict(y=y, x=x.grad) | {name: p.grad for name, p in site.named_parameters()}
    assert [name for name, value in results.items() if not value.isfinite().all()] == []
    return y


def test_gradients_match_finite_differences(config):
    site = randomised(Site(config, 3)).double()
    names, values = zip(*site.named_parameters(), ("x", torch.randn(3, 3, 8, 3)), strict=True)
    inputs = [value.detach().double().requires_grad_() for value in values]

    def call(*inputs):
        return functional_call(site, dict(zip(names[:-1], inputs[:-1], strict=True)), inputs[-1])

    assert torch.autograd.gradcheck(call, inputs, fast_mode=True)


@pytest.mark.each_value
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 131, 1, 1), (2, 7, 9, 15), (1, 3, 320, 1216)])
def test_trains_on_any_shape(config, shape):
    assert_trains(Site(config, shape[1]), torch.randn(shape))


def test_channels_last_gives_the_same(config):
    site, x = randomised(Site(config, 5)), torch.randn(3, 5, 9, 15)
    last = x.contiguous(memory_format=torch.channels_last)
    expected = assert_trains(site, x)
    actual = assert_trains(site.to(memory_format=torch.channels_last), last)
    torch.testing.assert_close((actual, last.grad), (expected, x.grad), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, FLOAT16, torch.bfloat16], ids=str)
def test_stays_finite_at_the_extremes(config, dtype, path):
    site, noise = Site(config, 6), torch.randn(2, 6, 16, 9)
    # With a shift times x in the gate, the true gradient at 1e4 is beyond fp16's range.
    stored = torch.float32 if config.get("prototype") in ("CG3", "CG5") else dtype
    for x in (0 * noise, 0 * noise + 1, 0 * noise + 1e4, 0 * noise - 1e4, 1e4 * noise.sign()):
        assert_trains(site, x.to(stored), autocast=dtype)


@pytest.mark.parametrize("dtype", [FLOAT16, torch.bfloat16], ids=str)
def test_half_precision_only_rounds(config, dtype, path):
    site, x = randomised(Site(config, 6)).eval(), torch.randn(2, 6, 16, 9).to(dtype)
    expected = site(x.float())
    with torch.autocast("cpu", dtype):
        torch.testing.assert_close(site(x).float(), expected, atol=0.02, rtol=0.02)
    torch.testing.assert_close(site.to(dtype)(x).float(), expected, atol=0.2, rtol=0.05)


def test_nan_is_passed_on(config):
    x = torch.randn(2, 3, 4, 4)
    x[0, 1, 2, 3] = torch.nan
    assert Site(config, 3)(x)[0, 1, 2, 3].isnan()


def test_an_image_ignores_the_rest_of_its_batch(config):
    site, x = randomised(Site(config, 5)).eval(), torch.randn(3, 5, 9, 8)
    torch.testing.assert_close(site(x)[1:2], site(x[1:2]))


def test_initial_values_survive_a_reset_of_the_stock_layers(config):
    layer = Site(config, 5).layer
    expected = copy.deepcopy(layer.state_dict())
    initialize(layer, dict(type="Constant", layer=["Conv2d", "Linear", "LayerNorm"], val=7))
    assert_same_weights(layer.state_dict(), expected)


def test_can_be_pickled(config):
    site, x = randomised(Site(config, 5)).eval(), torch.randn(1, 5, 3, 3)
    assert torch.equal(pickle.loads(pickle.dumps(site))(x), site(x))
