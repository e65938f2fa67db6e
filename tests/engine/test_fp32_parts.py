"""Under bf16, on the libraries' own models."""

import copy

import pytest
import torch
from mmcv.ops import DeformConv2dPack, ModulatedDeformConv2dPack, deform_conv2d
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from mmengine.utils.dl_utils import mmcv_full_available

from mmadashift.engine.fp32_parts import guard_narrow_maps, keep_in_fp32

from ..stock import stock_config, stock_model
from ..tasks.test_batched_losses import masks


def bf16():
    return torch.autocast("cpu", torch.bfloat16)


def built(scope, **config):
    init_default_scope(scope)
    keep_in_fp32(module := MODELS.build(config))
    return module


def test_rois_are_cut_where_they_lie():
    layer = dict(type="RoIAlign", output_size=1, sampling_ratio=2)
    extractor = built(
        "mmdet", type="SingleRoIExtractor", roi_layer=layer, out_channels=1, featmap_strides=[1]
    )
    # One bright column, which bf16 would move the box off: 1,029 is 1,032 there.
    features = torch.zeros(1, 1, 2, 1100, dtype=torch.bfloat16)
    features[..., 1028:1031] = 1
    with bf16():
        assert extractor([features], torch.tensor([[0.0, 1029, 0, 1030, 1]])).item() == 1


@pytest.mark.parametrize("kind", [DeformConv2dPack, ModulatedDeformConv2dPack])
def test_deformable_convolution_is_that_of_fp32(kind):
    conv, x = kind(2, 3, 3, padding=1), torch.randn(2, 2, 6, 5).bfloat16().requires_grad_()
    torch.nn.init.normal_(conv.conv_offset.weight)
    expected = conv(x.float())
    keep_in_fp32(conv)
    with bf16():
        actual = conv(x)
    gradients = [
        torch.autograd.grad(y.square().sum(), [x, conv.weight]) for y in (actual, expected)
    ]
    torch.testing.assert_close((actual, gradients[0]), (expected, gradients[1]))


@pytest.mark.skipif(mmcv_full_available(), reason="tests our own operators")
def test_our_operator_takes_bf16_under_any_runner():
    x, offset, weight = (
        torch.randn(s).bfloat16().requires_grad_()
        for s in [(1, 2, 5, 5), (1, 18, 3, 3), (2, 2, 3, 3)]
    )
    with bf16():
        actual = deform_conv2d(x, offset, weight)
    expected = deform_conv2d(x.float(), offset.float(), weight.float())
    gradients = [torch.autograd.grad(y.sum(), [x, offset, weight]) for y in (actual, expected)]
    torch.testing.assert_close((actual, gradients[0]), (expected.bfloat16(), gradients[1]))


def test_detrs_boxes_have_all_their_bits():
    head, states = (
        built("mmdet", type="DETRHead", num_classes=2, embed_dims=8),
        torch.randn(1, 2, 5, 8),
    )
    with bf16():
        _, boxes = head(states)
    assert boxes.equal(head(states)[1])


def test_mmsegs_losses_get_fp32_logits(projects, tmp_path):
    model, seen = stock_model(stock_config("deeplab", projects, tmp_path)[0]), []
    model = revert_sync_batchnorm(model)
    keep_in_fp32(model)
    for head in (model.decode_head, model.auxiliary_head):
        head.conv_seg.register_forward_hook(lambda _, x, y: seen.append(y.dtype))
        head.loss_decode.register_forward_pre_hook(lambda _, x: seen.append(x[0].dtype))
    with bf16():
        model(**model.data_preprocessor(masks([(64, 64)] * 2), True), mode="loss")
    assert seen == [torch.bfloat16, torch.float32] * 2


def test_a_map_of_one_column_gets_the_right_gradient():
    conv, x = torch.nn.Conv2d(256, 256, 3, 2, 1), torch.randn(2, 256, 2, 1).bfloat16()
    expected = torch.autograd.grad(conv(x.float()).sum(), conv.weight)
    guard_narrow_maps(conv)
    with bf16():
        assert conv(torch.cat([x, x], 3)).dtype == torch.bfloat16
        torch.testing.assert_close(torch.autograd.grad(conv(x).sum(), conv.weight), expected)


def test_a_copy_of_the_model_has_its_own_weights():
    head = built("mmpretrain", type="LinearClsHead", num_classes=2, in_channels=3)
    twin = copy.deepcopy(head)
    torch.nn.init.zeros_(twin.fc.weight)
    features = (torch.ones(1, 3),)
    assert twin(features).equal(twin.fc.bias[None])
    assert not head(features).equal(twin(features))
