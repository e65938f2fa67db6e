"""The sharpness against its formulas, and our backbones against the stock ones."""

import copy

import pytest
import torch
from mmcv.cnn.bricks import HSwish, Swish
from mmengine.model import ExponentialMovingAverage
from scipy.optimize import minimize_scalar
from timm.utils import ModelEmaV3
from torch import nn

from mmadashift import AdaShift, AdaShiftResNet, swap_activations
from mmadashift.activations.schemes import SCHEMES
from mmadashift.activations.sites.site import sites_in
from mmadashift.errors import InputError

from ...backbones.test_every_backbone import FAMILIES
from ...tiny import BACKBONE, assert_same_weights
from ..layers import randomised
from .models import BUILDERS, distance, images, settled, stock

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


@pytest.mark.parametrize("gain", [0.01, 1, 300])
@pytest.mark.parametrize("brightness", [0, 1, 255])
def test_relu_gets_the_strength_over_the_spread_whatever_the_example(gain, brightness):
    model = settled(nn.Sequential(nn.Conv2d(3, 6, 1), nn.BatchNorm2d(6), nn.ReLU()))
    weight, bias = (each.data.mul_(gain) for each in model[1].parameters())
    swap_activations(model, "adashift-b", brightness * torch.rand(2, 3, 16, 16), strength=3)
    spread = (weight.square().mean() + bias.var(correction=0)).sqrt().item()
    assert model[2].sharpness.item() == pytest.approx(3 / spread, rel=1e-3)


@pytest.mark.parametrize(("scale", "assumed"), [(0.01, 0.01), (1, 1), (300, 1)])
def test_without_a_norm_an_example_can_only_make_a_gate_sharper(scale, assumed):
    layer, _ = site(nn.ReLU(), scale, strength=3)
    assert layer.sharpness.item() == pytest.approx(3 / assumed, rel=0.05)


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


def test_a_match_changes_no_statistic_draws_no_number_and_needs_no_call(relu):
    model = AdaShiftResNet(**BACKBONE, drop_path_rate=0.3)
    random_state = torch.get_rng_state()
    model.load_state_dict(relu.state_dict(), strict=False)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(module.training for module in model.modules())
    assert_same_weights({k: model.state_dict()[k] for k in relu.state_dict()}, relu.state_dict())
    matched = copy.deepcopy(sharpness_of(model))
    model(255 * images())
    assert_same_weights(sharpness_of(model), matched)


def test_every_weight_gets_a_gradient_in_a_first_step_under_autocast(relu):
    model = started(relu).train()
    with torch.autocast("cpu", torch.bfloat16):
        y = model(images())[-1]
    y.float().square().sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_format_3_saved_before_its_match_is_matched_now(relu):
    weights = started(relu).state_dict()
    weights |= {key: torch.zeros(()) for key in weights if key.endswith("sharpness")}
    model, x = AdaShiftResNet(**BACKBONE).eval(), images()
    model.load_state_dict(weights)
    assert torch.equal(model(x)[-1], started(relu)(x)[-1])


@pytest.mark.parametrize("name", ["resnet", "vgg"])
@pytest.mark.parametrize("loads_later", [False, True])
def test_bright_images_do_no_harm(name, loads_later):
    original, x = stock(name), images()
    model = BUILDERS[name]().eval() if loads_later else copy.deepcopy(original)
    swap_activations(model, "adashift-b", 255 * torch.rand_like(x))
    if loads_later:
        model.load_state_dict(original.state_dict(), strict=False)
    model(255 * torch.rand_like(x))
    assert distance(model(x), original(x)) < 0.02


def test_timms_average_keeps_the_answers():
    original, x = stock("resnet"), images()
    model = swap_activations(BUILDERS["resnet"](), "adashift-b", x).eval()
    model.load_state_dict(original.state_dict(), strict=False)
    average = ModelEmaV3(model)
    for _ in range(3):
        model(x)
        average.update(model)
    assert distance(average(x), original(x)) < 0.02


@pytest.mark.parametrize("act_cfg", ["adashift-b", "adashift-ma", "adashift-hyb", "silu"])
@pytest.mark.parametrize("via_file", [False, True])
def test_a_state_dict_that_is_updated_with_relu_weights_is_matched(relu, act_cfg, via_file):
    model, x = AdaShiftResNet(**BACKBONE, act_cfg=act_cfg).eval(), images()
    state = model.state_dict()
    state.update(relu.state_dict())
    model.load_state_dict(copy.deepcopy(state) if via_file else state)
    assert distance(model(x)[-1], relu(x)[-1]) < 0.02


def test_trained_shifts_beside_other_weights_are_refused_but_an_edit_is_not(relu):
    trained, x = started(relu, strength=2), images()
    for each in sites_in(trained):
        randomised(each.layer)
    state, model = trained.state_dict(), AdaShiftResNet(**BACKBONE).eval()
    with pytest.raises(InputError, match="saved beside other weights"):
        model.load_state_dict(state | AdaShiftResNet(**BACKBONE, act_cfg="relu").state_dict())
    # For BGR images, and averaged with a near copy.
    state["conv1.weight"] = state["conv1.weight"].flip(1)
    model.load_state_dict({key: (value + 1.00001 * value) / 2 for key, value in state.items()})
    assert distance(model(x.flip(1))[-1], trained(x)[-1]) < 0.01


def test_a_part_that_loads_alone_is_matched():
    original, x = stock("resnet"), images()
    model = swap_activations(copy.deepcopy(original), "adashift-b", x, strength=64)
    for each in sites_in(model.layer2):
        each.layer.set_curve()
    assert distance(model(x), original(x)) > 0.02
    model.layer2.load_state_dict(original.layer2.state_dict(), strict=False)
    assert distance(model(x), original(x)) < 0.005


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
def test_a_matched_model_compiles_at_once(relu):
    x = images()
    torch.compiler.reset()
    compiled = torch.compile(started(relu), backend="eager")
    torch.testing.assert_close(compiled(x), started(relu)(x), atol=1e-4, rtol=1e-3)
