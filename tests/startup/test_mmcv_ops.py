import sys
from importlib.metadata import packages_distributions

import mmcv.ops
import mmcv.utils
import numpy as np
import pytest
import torch
import torchvision
from mmengine.utils.dl_utils import mmcv_full_available
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from mmadashift_startup import mmcv_ops, roi_align

COMPILED = "mmcv" in packages_distributions()["mmcv"]


def test_compiled_operators_are_used_where_installed():
    assert isinstance(sys.modules["mmcv._ext"], mmcv_ops.TorchOps) == (not COMPILED)
    assert mmcv_full_available() == COMPILED


@pytest.mark.parametrize("offset", [0, 1])
def test_nms_is_greedy_suppression(offset):
    corners = torch.rand(80, 2) * 10
    boxes, scores = torch.cat([corners, corners + torch.rand(80, 2) * 8], 1), torch.rand(80)

    def iou(a, b):
        a, b = boxes[a].numpy(), boxes[b].numpy()
        shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + offset).clip(0).prod()
        return shared / (sum((box[2:] - box[:2] + offset).prod() for box in (a, b)) - shared)

    kept = []
    for index in scores.argsort(descending=True).tolist():
        if all(iou(index, other) <= 0.3 for other in kept):
            kept.append(index)
    assert mmcv_ops.nms(boxes, scores, 0.3, offset).tolist() == kept
    assert mmcv.ops.nms(boxes, scores, 0.3, offset)[1].tolist() == kept


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("gamma", "alpha"), [(2.0, 0.25), (1.5, 0.6), (0.0, 0.5)])
def test_focal_loss_that_retinanet_uses_on_cuda(monkeypatch, gamma, alpha, weighted):
    monkeypatch.setattr(mmcv.ops.focal_loss, "ext_module", mmcv_ops.TorchOps())
    logits = (torch.randn(40, 5).double() * 6).requires_grad_()
    # Label 5 is the background.
    target = torch.randint(5 if weighted else 6, (40,))
    weight = torch.rand(5).double() if weighted else None
    actual = mmcv.ops.sigmoid_focal_loss(logits, target, gamma, alpha, weight, "none")
    expected = sigmoid_focal_loss(
        logits, functional.one_hot(target, 6)[:, :5].double(), alpha, gamma
    )
    if weighted:
        expected = expected * weight[target, None]
    torch.testing.assert_close(actual, expected)
    upstream = torch.randn_like(logits)
    gradients = [torch.autograd.grad(loss, logits, upstream) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients)


def test_other_operators_name_themselves_and_the_remedy():
    with pytest.raises(NotImplementedError, match="'carafe_forward' needs compiled mmcv"):
        mmcv_ops.TorchOps().carafe_forward()
    assert not hasattr(mmcv_ops.TorchOps(), "__file__")


@pytest.mark.parametrize("aligned", [False, True])
def test_roi_align_reads_a_ramp_at_the_bins_centres(aligned):
    ramp = torch.arange(20.0) + 100 * torch.arange(16.0)[:, None]
    features = torch.stack([ramp, -ramp])[:, None].double().requires_grad_()
    rois = torch.tensor([[1, 4, 6, 28, 22]], dtype=torch.double)
    layer = mmcv.ops.RoIAlign((2, 3), spatial_scale=0.5, aligned=aligned)
    columns, rows = (torch.tensor(v) - 0.5 * aligned for v in ([4.0, 8, 12], [5.0, 9]))
    torch.testing.assert_close(layer(features, rois)[0, 0].float(), -columns - 100 * rows[:, None])
    assert torch.autograd.gradcheck(lambda x: layer(x, rois), features, fast_mode=True)


def test_mmcv_describes_its_environment():
    assert (mmcv.utils.collect_env()["MMCV Compiler"] == "n/a") == (not COMPILED)


def use_ours(monkeypatch):
    for name in ("nms", "deform_conv", "modulated_deform_conv", "multi_scale_deform_attn"):
        monkeypatch.setattr(sys.modules[f"mmcv.ops.{name}"], "ext_module", mmcv_ops.TorchOps())


@pytest.mark.parametrize(
    ("method", "lowered"), [("naive", []), ("linear", [0.4]), ("gaussian", [0.8 * np.exp(-0.5)])]
)
def test_soft_nms_lowers_the_score_of_a_box_that_half_overlaps(method, lowered):
    boxes = torch.tensor([[0.0, 0, 4, 2], [10, 10, 12, 12], [0, 0, 4, 4]])
    found, order = mmcv.ops.soft_nms(boxes, torch.tensor([0.8, 0.6, 0.9]), method=method)
    assert order.tolist() == [2, 1, 0][: 2 + len(lowered)]
    assert found[:, 4].tolist() == pytest.approx([0.9, 0.6, *lowered])
    assert found[:, :4].equal(boxes[order])
    assert mmcv.ops.soft_nms(boxes[:0], torch.ones(0), method=method)[0].shape == (0, 5)


@pytest.mark.skipif(not COMPILED, reason="needs compiled mmcv")
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("method", ["naive", "linear", "gaussian"])
def test_soft_nms_agrees_with_compiled_mmcv(monkeypatch, method, offset):
    corners = torch.rand(200, 2) * 20
    boxes, scores = torch.cat([corners, corners + torch.rand(200, 2) * 15], 1), torch.rand(200)
    expected = mmcv.ops.soft_nms(boxes, scores, 0.3, 0.4, 0.05, method, offset)
    use_ours(monkeypatch)
    actual = mmcv.ops.soft_nms(boxes, scores, 0.3, 0.4, 0.05, method, offset)
    torch.testing.assert_close(actual, expected)


GEOMETRY = dict(stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)


def deformable(kind):
    """A layer with its inputs, which give an output of 4 by 8."""
    shapes = [(2, 4, 7, 6), (2, 24, 4, 8)] + [(2, 12, 4, 8)] * (kind != "plain")
    layer = mmcv.ops.DeformConv2d if kind == "plain" else mmcv.ops.ModulatedDeformConv2d
    built = layer(4, 6, (3, 2), **GEOMETRY, deform_groups=2, bias=kind == "biased").double()
    for parameter in built.parameters():
        parameter.data.normal_()
    return built, [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]


def with_gradients(output, inputs):
    upstream = torch.linspace(-1, 2, output.numel()).view(output.shape).to(output)
    return output, *torch.autograd.grad(output, inputs, upstream)


@pytest.mark.parametrize("kind", ["plain", "modulated", "biased"])
def test_deformable_convolution_is_a_convolution_when_nothing_moves(monkeypatch, kind):
    use_ours(monkeypatch)
    layer, (x, offset, *mask) = deformable(kind)
    actual = layer(x, 0 * offset, *map(torch.ones_like, mask))
    expected = functional.conv2d(x, layer.weight, getattr(layer, "bias", None), **GEOMETRY)
    inputs = [x, *layer.parameters()]
    torch.testing.assert_close(with_gradients(actual, inputs), with_gradients(expected, inputs))
    assert torch.autograd.gradcheck(layer, (x, offset, *mask), fast_mode=True)


@pytest.mark.skipif(not COMPILED, reason="needs compiled mmcv")
@pytest.mark.parametrize("kind", ["plain", "modulated", "biased"])
def test_deformable_convolution_agrees_with_compiled_mmcv(monkeypatch, kind):
    layer, inputs = deformable(kind)
    expected = with_gradients(layer(*inputs), [*inputs, *layer.parameters()])
    use_ours(monkeypatch)
    actual = with_gradients(layer(*inputs), [*inputs, *layer.parameters()])
    torch.testing.assert_close(actual, expected)


def test_the_deformable_attention_that_mmcv_takes_on_a_gpu(monkeypatch):
    """Compiled mmcv has it for CUDA alone, so this reads ramps, whose values are known anywhere."""
    use_ours(monkeypatch)
    shapes, starts = torch.tensor([[4, 6], [3, 5]]), torch.tensor([0, 24])
    ramps = [(torch.arange(w) + 10 * torch.arange(h)[:, None]).flatten() for h, w in shapes]
    value = torch.cat(ramps).double().view(1, 39, 1, 1).repeat(1, 1, 2, 1).requires_grad_()
    # By image, query, head, level and point.
    locations = (0.25 + torch.rand(1, 3, 2, 2, 4, 2).double() / 2).requires_grad_()
    weights = torch.rand(1, 3, 2, 2, 4).double().requires_grad_()

    def attend(value, locations, weights):
        function = mmcv.ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction
        return function.apply(value, shapes, starts, locations, weights, 64)

    x, y = (locations * shapes.flip(1)[:, None] - 0.5).unbind(-1)
    expected = ((x + 10 * y) * weights).sum((-1, -2))
    torch.testing.assert_close(attend(value, locations, weights), expected)
    assert torch.autograd.gradcheck(attend, (value, locations, weights), fast_mode=True)


def roi_options(aligned, samples):
    return dict(
        aligned_height=7,
        aligned_width=5,
        spatial_scale=0.25,
        sampling_ratio=samples,
        aligned=aligned,
    )


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("aligned", [False, True])
def test_the_deterministic_roi_gradient_is_torchvisions(monkeypatch, aligned, samples):
    monkeypatch.setattr(roi_align, "_MOST_VALUES", 3000)
    # Some are tiny, and some lie partly or wholly outside. The last image has none.
    corners = torch.rand(60, 2).double() * 140 - 30
    sides = torch.rand(60, 2).double() ** 3 * 120
    rois = torch.cat([torch.randint(2, (60, 1)), corners, corners + sides], 1)
    features = torch.zeros(3, 4, 20, 24, dtype=torch.double, requires_grad=True)
    pooled = torchvision.ops.roi_align(features, rois, (7, 5), 0.25, samples, aligned)
    (expected,) = torch.autograd.grad(pooled, features, upstream := torch.randn_like(pooled))
    options = roi_options(aligned, samples)
    actual = roi_align.gradient_by_products(upstream, rois, features.shape, options)
    torch.testing.assert_close(actual, expected)


@pytest.mark.slow
def test_its_memory_is_bounded_at_faster_rcnns_size():
    corners = torch.rand(1024, 2) * torch.tensor([1000, 500])
    rois = torch.cat([torch.zeros(1024, 1), corners, corners + 300 * torch.rand(1024, 2)], 1)
    upstream, options = torch.ones(1024, 256, 7, 7), roi_options(True, 0) | dict(aligned_width=7)
    with torch.profiler.profile(profile_memory=True) as profile:
        roi_align.gradient_by_products(upstream, rois, (1, 256, 200, 336), options)
    assert 2**26 < max(event.cpu_memory_usage for event in profile.events()) <= 2**27
