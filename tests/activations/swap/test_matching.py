"""The sharpness against its formulas, and our backbones against the stock ones."""

import copy

import pytest
import torch
from mmcv.cnn.bricks import HSwish, Swish
from mmengine.model import ExponentialMovingAverage
from scipy.optimize import minimize_scalar
from torch import nn

from mmadashift import AdaShift, AdaShiftResNet, swap_activations
from mmadashift.activations.schemes import SCHEMES
from mmadashift.errors import InputError

from ...backbones.test_every_backbone import FAMILIES
from ...tiny import BACKBONE, assert_same_weights
from .models import distance, images, settled

ADASHIFTS = [name for name in SCHEMES if name.startswith("adashift")]


def site(activation, scale=1, scheme="adashift-b", **options):
    """Returns the layer in the activation's place, and its input."""
    x = scale * torch.randn(4, 6, 16, 16)
    return swap_activations(nn.Sequential(activation), scheme, x, **options)[0], x


def sharpness_of(model):
    return {key: value for key, value in model.state_dict().items() if key.endswith("sharpness")}


def started(source, act_cfg="adashift-b", **options):
    model = AdaShiftResNet(**BACKBONE, act_cfg=act_cfg, **options)
    model.load_state_dict(source.state_dict(), strict=False)
    return model.eval()


@pytest.fixture
def relu():
    return settled(AdaShiftResNet(**BACKBONE, act_cfg="relu"))


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_relu_gets_the_strength_over_the_spread(scale):
    layer, x = site(nn.ReLU(), scale, strength=3)
    assert layer.sharpness.item() == pytest.approx(3 / x.std().item(), rel=1e-3)


@pytest.mark.parametrize(
    ("activation", "gate", "sharpness"),
    [
        (nn.SiLU(), "sigmoid", 1),
        (Swish(), "sigmoid", 1),
        (nn.GELU(), "sigmoid", 1.702),
        (nn.GELU("tanh"), "sigmoid", 1.702),
        (nn.GELU(), "gelu", 1),
        (nn.Mish(), "mish", 1),
        (nn.SiLU(), "tanh", 0.5),
        (HSwish(), "sigmoid", 1),
    ],
    ids=str,
)
def test_smooth_activations_get_their_constants(activation, gate, sharpness):
    layer, x = site(activation, 2, dict(scheme="adashift-b", gate=gate))
    assert layer.sharpness.item() == pytest.approx(sharpness)
    assert distance(layer(x), activation(x.clone())) < 0.01


def test_mish_gets_the_least_squares_fit():
    layer, x = site(nn.Mish())
    best = minimize_scalar(lambda k: float((x * (k * x).sigmoid() - nn.Mish()(x)).square().sum()))
    assert layer.sharpness.item() == pytest.approx(best.x, rel=0.02)


@pytest.mark.parametrize("activation", [nn.ReLU6(), nn.LeakyReLU(0.2), nn.Hardtanh(0, 4)], ids=str)
def test_a_clip_and_a_leak_stay_only_under_a_match(activation):
    layer, x = site(activation, 8, strength=100)
    assert distance(layer(x), activation(x)) < 0.005
    paper, x = site(activation, 8, "silu", match=False)
    torch.testing.assert_close(paper(x), nn.SiLU()(x))


def test_a_sharpness_is_the_papers_layer_between_two_scalings():
    x = torch.randn(2, 5, 6, 7, dtype=torch.float64)
    for prototype in (None, *(f"CG{number}" for number in range(1, 8))):
        paper = AdaShift(5, prototype=prototype, initial_gain=0.8).double()
        sharp = copy.deepcopy(paper)
        sharp.set_curve(sharpness=3)
        torch.testing.assert_close(sharp(x), paper(3 * x) / 3, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(
    "act_cfg",
    [
        *ADASHIFTS,
        "silu",
        *(dict(scheme="adashift-ma", gate=gate) for gate in ("gelu", "mish", "tanh")),
        *(dict(type="AdaShiftB", prototype=f"CG{number}") for number in range(1, 8)),
    ],
    ids=str,
)
def test_every_scheme_gate_and_prototype_keeps_the_features(relu, act_cfg):
    x = images()
    assert distance(started(relu, act_cfg)(x)[-1], relu(x)[-1]) < 0.1
    assert distance(started(relu, act_cfg, match=False)(x)[-1], relu(x)[-1]) > 0.2


@pytest.mark.parametrize("name", FAMILIES)
def test_every_backbone_keeps_the_features(name):
    family, x = FAMILIES[name], 3 * images()
    options = dict(layer_scale_init_value=1) if name == "convnext" else {}
    stock, ours = family.stock(**options), family.build("adashift-b", **options)
    ours.load_state_dict(stock.state_dict(), strict=False)
    assert distance(ours(x)[-1], stock(x)[-1]) < 0.15


def test_from_scratch_it_is_the_papers_layer():
    model = AdaShiftResNet(**BACKBONE, act_cfg="adashift-ma", strength=4)
    model.init_weights()
    model(images())
    assert {value.item() for value in sharpness_of(model).values()} == {1}
    assert model.act1.shift.out_norm.weight.eq(1).all()


def test_the_first_step_is_that_of_a_model_matched_earlier(relu):
    waiting, x = started(relu, drop_path_rate=0.3).train(), images()
    matched = copy.deepcopy(waiting)
    torch.manual_seed(0)
    matched(x)
    matched.load_state_dict(waiting.state_dict() | sharpness_of(matched))
    results = []
    for model in (waiting, matched):
        torch.manual_seed(0)
        model(x)[-1].square().sum().backward()
        results.append(model.state_dict() | {n: p.grad for n, p in model.named_parameters()})
    assert_same_weights(*results)


def test_every_weight_gets_a_gradient_in_a_first_step_under_autocast(relu):
    model = started(relu).train()
    with torch.autocast("cpu", torch.bfloat16):
        y = model(images())[-1]
    y.float().square().sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_a_model_saved_before_its_first_call_is_still_matched(relu):
    waiting, x = started(relu), images()
    with pytest.raises(InputError, match="Call it once on real images"):
        waiting.layer1(torch.randn(1, 8, 4, 4))
    assert torch.equal(started(waiting)(x)[-1], waiting(x)[-1])


def test_trained_weights_keep_their_sharpness_and_new_sites_alone_are_matched(relu):
    trained, x = started(relu, stock_stages=1, strength=2), images()
    trained(x)
    model = started(trained, strength=50)
    assert distance(model(2 * x)[-1], trained(2 * x)[-1]) < 0.02
    before = sharpness_of(trained)
    assert_same_weights({key: sharpness_of(model)[key] for key in before}, before)


def test_the_control_starts_adashift_at_its_own_sharpness(relu):
    control, x = started(relu, "silu", strength=2), images()
    expected = control(x)[-1]
    assert distance(started(control, norm_eval=True)(x)[-1], expected) < 0.02
    with pytest.raises(InputError, match="cannot be matched"):
        started(control, dict(type="SiLU"), norm_eval=True)


@pytest.mark.parametrize("update_buffers", [False, True])
def test_an_average_made_before_the_loading_gets_the_sharpness(update_buffers):
    family, x = FAMILIES["mobilenet"], 9 * images()
    model = family.build("adashift-b")
    average = ExponentialMovingAverage(model, update_buffers=update_buffers)
    model.load_state_dict(family.stock().state_dict(), strict=False)
    for _ in range(3):
        model(x)
        average.update_parameters(model)
    for key in ("conv1.activate.sharpness", "conv1.activate.bounds"):
        torch.testing.assert_close(average.module.state_dict()[key], model.state_dict()[key])
    assert model.conv1.activate.bounds.tolist() == [0, 6]


@pytest.mark.skipif(torch.__version__ < "2.5", reason="needs today's compiler")
def test_a_compiled_model_matches_at_its_first_call(relu):
    x = images()
    torch.compiler.reset()
    compiled = torch.compile(started(relu), backend="eager")
    torch.testing.assert_close(compiled(x), started(relu)(x), atol=1e-4, rtol=1e-3)
