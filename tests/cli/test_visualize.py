from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import init_default_scope
from PIL import Image
from torch.nn import functional

from mmadashift import AdaShiftB, AdaShiftResNet
from mmadashift.analysis.visualization import figures
from mmadashift.analysis.visualization.watching import choose_layers, observe
from mmadashift.backbones.building import build_model

from ..sampling import slow
from ..tiny import BACKBONE, run


def written():
    return sorted(path.name.partition("_")[2] for path in Path("activations").glob("[!.]*"))


def test_each_task_draws_on_the_image_that_the_network_saw(project, monkeypatch):
    Image.new("RGB", (120, 60), (200, 100, 30)).save("photo.png")
    shown, draw = [], figures.draw_layer
    monkeypatch.setattr(figures, "draw_layer", lambda *given: shown.append(given) or draw(*given))
    arguments = [project.checkpoint, "photo.png", "--layers", "layer2.0.act3"]
    assert run("visualize", *arguments) == 0
    assert written() == ["backbone.layer2.0.act3.png"]
    np.testing.assert_array_equal(shown[0][2][10, 10], [200, 100, 30])


@pytest.mark.parametrize("scheme", [slow("relu"), slow("adashift-hyb"), "fractional-swish"])
def test_the_default_layers_and_the_orders_are_drawn(scheme, projects):
    project = projects["imagenet"]
    cfg = project.whole_config(**{"model.backbone.act_cfg": scheme})
    init_default_scope(cfg.default_scope)
    torch.save(build_model(cfg).state_dict(), "model.pth")
    arguments = [project.config, "model.pth", project.val_images[0], "--activation", scheme]
    assert run("visualize", *arguments) == 0
    layers = [f"backbone.{name}.png" for name in ("act1", "layer2.0.act3", "layer4.0.act3")]
    assert written() == layers + ["orders.png"] * scheme.startswith("fractional")


@pytest.mark.parametrize("scheme", ["adashift-b", "adashift-ma-n3", "adashift-hyb"])
def test_what_is_observed_satisfies_the_formula(scheme):
    model = torch.nn.ModuleDict(dict(backbone=AdaShiftResNet(act_cfg=scheme, **BACKBONE))).eval()
    with torch.no_grad():
        layers = choose_layers(model, ["*"])
        seen = observe(layers, lambda: model.backbone(torch.randn(1, 3, 70, 90)))
    assert len(seen) == 13
    for each in seen.values():
        torch.testing.assert_close(each.gate, torch.sigmoid(each.x + each.shift))
        torch.testing.assert_close(each.y, each.x * each.gate)
        if scheme == "adashift-b":
            mean = each.x.mean((1, 2))
            expected = 0.01 * functional.layer_norm(mean, mean.shape, eps=1e-6)
            torch.testing.assert_close(each.shift[:, 0, 0], expected)


def test_a_wrong_layer_or_image_is_named(projects, capsys):
    project = projects["imagenet"]
    arguments = ["visualize", project.config, project.checkpoint]
    assert run(*arguments, project.val_images[0], "--layers", "layer2.1.act3") == 1
    assert "Did you mean 'backbone.layer2.0.act3'?" in capsys.readouterr().err
    assert run(*arguments, "none.png") == 1
    assert "no image at none.png" in capsys.readouterr().err


@pytest.mark.parametrize("gain", [0.01, 0.3])
def test_the_shift_is_drawn_for_each_channel_on_one_scale_beside_the_curve_without_it(gain):
    layer, x = AdaShiftB(6, initial_gain=gain), torch.randn(1, 6, 5, 5)
    with torch.no_grad():
        seen = observe(dict(layer=layer), lambda: layer(x))["layer"]
    figure = figures.draw_layer("", seen, np.zeros((5, 5, 3), np.uint8))
    bars, curves = figure.subfigs[1].axes
    shifts = gain * functional.layer_norm(x.mean((0, 2, 3)), (6,), eps=1e-6)
    assert bars.get_ylim() == (-1, 1)
    heights = sum(each.get_data().values for each in bars.patches)
    np.testing.assert_allclose(heights, shifts, atol=1e-6)
    for line, shift in zip(curves.lines, (shifts.max(), shifts.min(), 0), strict=True):
        t, y = torch.tensor(line.get_xydata()).T
        torch.testing.assert_close(y, t * torch.sigmoid(t + shift), atol=1e-6, rtol=0)
