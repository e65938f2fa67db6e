import sys
from importlib.metadata import packages_distributions

import mmcv.ops
import numpy as np
import pytest
import torch
from mmengine.utils.dl_utils import mmcv_full_available
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from mmadashift_startup import mmcv_ops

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
    with pytest.raises(NotImplementedError, match="'deform_conv_forward' needs compiled mmcv"):
        mmcv_ops.TorchOps().deform_conv_forward()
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
