"""torch.fx and the tools that are built on it, against the model's own call."""

import pytest
import torch
from mmengine.model.efficient_conv_bn_eval import turn_on_efficient_conv_bn_eval_for_single_model
from torch.fx import symbolic_trace
from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names

from mmadashift import AdaShiftB, AdaShiftResNet, FractionalSwish

from ...backbones.test_every_backbone import FAMILIES
from ...tiny import BACKBONE
from ..layers import randomised
from .models import distance, images, settled, stock
from .test_any_model import gradients, layers_of, swapped


@pytest.mark.parametrize("kind", [AdaShiftB, FractionalSwish])
def test_a_layer_alone(kind):
    layer, x = randomised(kind(3)), images()
    graph = symbolic_trace(layer)
    assert torch.equal(graph(x), layer(x))
    assert set(graph.parameters()) == set(layer.parameters())


@pytest.mark.parametrize("name", ["resnet", "mobilenet_v3", "timm_efficientnet", "timm_convnext"])
def test_a_swapped_model(name):
    model, x = swapped(stock(name)), images()
    graph = symbolic_trace(model)
    torch.testing.assert_close(graph(x), model(x), atol=1e-4, rtol=1e-3)
    assert set(layers_of(graph)) == set(layers_of(model))


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        *(
            ("resnet18", each)
            for each in ("adashift-b", "adashift-hyb", "adashift-ma-n1", "iieu-b")
        ),
        ("mobilenet", "adashift-ma"),
    ],
)
def test_our_backbones(name, scheme):
    model, x = settled(FAMILIES[name].build(scheme)), images()
    torch.testing.assert_close(symbolic_trace(model)(x), model(x), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["resnet", "mobilenet_v2", "swin"])
def test_a_feature_extractor_has_the_stock_models_nodes(name):
    assert get_graph_node_names(swapped(stock(name))) == get_graph_node_names(stock(name))


def test_a_feature_extractor_gives_the_maps_inside_a_block():
    model, x, seen = swapped(stock("resnet")), images(), {}
    found = create_feature_extractor(model, ["layer2.0.bn3", "layer2.0.relu_2"])(x)
    for name, part in {"bn3": "bn3", "relu_2": "relu.calls.2"}.items():
        model.layer2[0].get_submodule(part).register_forward_hook(
            lambda module, inputs, y, name=name: seen.update({f"layer2.0.{name}": y.clone()})
        )
    model(x)
    torch.testing.assert_close({name: y.clone() for name, y in found.items()}, seen)


@pytest.mark.parametrize("is_swapped", [False, True])
def test_mmengine_folds_the_frozen_norms(is_swapped):
    model = swapped(stock("resnet")) if is_swapped else settled(AdaShiftResNet(**BACKBONE))
    whole, x = torch.nn.Sequential(model, Last()), images()
    expected = gradients(whole, x)["0.conv1.weight"]
    turn_on_efficient_conv_bn_eval_for_single_model(model)
    assert "efficient_conv_bn_eval" in model.forward.__self__.code
    assert distance(gradients(whole, x)["0.conv1.weight"], expected) < 1e-3


class Last(torch.nn.Module):
    def forward(self, outputs):
        return outputs[-1]
