import pytest
import torch
from mmseg.models import SegformerHead

from mmadashift import RepeatableSegformerHead
from mmadashift.tasks.segmentation import bilinear


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("norm", [dict(type="BN"), dict(type="GN", num_groups=2)])
def test_a_prediction_in_strips_is_that_of_mmsegs_head(norm, align_corners, monkeypatch):
    options = dict(in_channels=[3, 5, 7], in_index=[0, 1, 2], channels=4, num_classes=3)
    options.update(norm_cfg=norm, align_corners=align_corners)
    ours, stock = RepeatableSegformerHead(**options).eval(), SegformerHead(**options).eval()
    stock.load_state_dict(ours.state_dict())
    levels = [torch.randn(2, *shape) for shape in [(3, 23, 18), (5, 12, 9), (7, 3, 5)]]
    monkeypatch.setattr(bilinear, "_VALUES_AT_ONCE", 5 * 2 * 3 * 4 * 18)
    heights = []
    ours.fusion_conv.register_forward_pre_hook(lambda _, given: heights.append(given[0].shape[2]))
    with torch.no_grad():
        torch.testing.assert_close(ours(levels), stock(levels))
    assert heights == ([5, 5, 5, 5, 3] if norm["type"] == "BN" else [23])
