"""Each batched loss against its library's, on one model and one batch."""

import copy

import pytest
import torch
from hypothesis import given, settings, strategies as st
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData, PixelData
from mmpretrain.structures import DataSample
from mmseg.structures import SegDataSample

from mmadashift.backbones.building import build_model
from mmadashift.datasets.random_state import seed_host
from mmadashift.engine.loading.parcels import pack
from mmadashift.tasks import task_of
from mmadashift.tasks.batched import NoBatchedLoss

ASSIGNER, HEAD = "model.train_cfg.assigner", "model.bbox_head"
MIXUP, CUTMIX = dict(type="Mixup", alpha=1.0), dict(type="CutMix", alpha=1.0)


def built(project, options):
    cfg = project.whole_config(**copy.deepcopy(options))
    init_default_scope(cfg.default_scope)
    model = build_model(cfg)
    model.train()
    return model, task_of(cfg)


def assert_equals_library(model, task, batch, seed=0):
    def terms_and_gradients(losses):
        loss, terms = model.parse_losses(losses)
        return dict(terms), torch.autograd.grad(
            loss, [p for p in model.parameters() if p.requires_grad]
        )

    seed_host(seed)
    data = model.data_preprocessor(copy.deepcopy(batch), True)
    expected = terms_and_gradients(model(**data, mode="loss"))
    for few_shapes in (False, True):
        seed_host(seed)
        loss = task.batched_loss(model, few_shapes)
        parcel = pack(batch, loss.stacker)
        loss.draw(tensors := parcel.stacked_in(parcel.content))
        actual = terms_and_gradients(loss(tensors))
        torch.testing.assert_close(actual[0], expected[0], rtol=1e-5, atol=1e-6)
        for ours, theirs in zip(actual[1], expected[1], strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max() + 1e-7)


def image(height, width):
    return torch.randint(0, 256, (3, height, width), dtype=torch.uint8)


def boxes(count, height, width, grid):
    """On a coarse grid, many overlaps tie. Some boxes are there twice."""
    corners = torch.rand(count, 2) * torch.tensor([width, height])
    found = torch.cat([corners, corners + grid + 60 * torch.rand(count, 2) ** 2], 1) // grid * grid
    found[-1:] = found[:1]
    return InstanceData(bboxes=HorizontalBoxes(found), labels=torch.randint(0, 3, (count,)))


def scenes(layouts, grid=4):
    samples = [
        DetDataSample(
            metainfo=dict(img_shape=size),
            gt_instances=boxes(objects, *size, grid),
            ignored_instances=boxes(crowds, *size, grid),
        )
        for size, objects, crowds in layouts
    ]
    return dict(inputs=[image(*size) for size, _, _ in layouts], data_samples=samples)


DETECTION_OPTIONS = {
    "as shipped": {},
    "crowds": {f"{ASSIGNER}.ignore_iof_thr": 0.3},
    "share of crowds": {
        f"{ASSIGNER}.ignore_iof_thr": 0.5,
        f"{ASSIGNER}.ignore_wrt_candidates": False,
    },
    "one best anchor": {f"{ASSIGNER}.gt_max_assign_all": False},
    "no claims": {f"{ASSIGNER}.match_low_quality": False},
    "good claims": {f"{ASSIGNER}.min_pos_iou": 0.3, f"{ASSIGNER}.pos_iou_thr": 0.7},
    "range of negatives": {f"{ASSIGNER}.neg_iou_thr": (0.1, 0.45)},
    "weights": {
        "model.train_cfg.pos_weight": 3,
        f"{HEAD}.loss_cls": dict(alpha=0.6, gamma=1.5, loss_weight=2.0),
        f"{HEAD}.loss_bbox": dict(type="SmoothL1Loss", beta=0.3, loss_weight=0.5),
    },
    "geometry": {
        f"{HEAD}.bbox_coder": dict(target_means=[0.1, 0, 0, 0.2], target_stds=[0.1, 0.1, 0.2, 0.2]),
        f"{HEAD}.anchor_generator": dict(center_offset=0.5, ratios=[0.3, 1.0]),
        "model.data_preprocessor": dict(pad_size_divisor=64, pad_value=2, bgr_to_rgb=False),
    },
    "separate norms": {HEAD: dict(type="RetinaSepBNHead", num_ins=5, norm_cfg=None)},
}


@pytest.mark.parametrize("name", DETECTION_OPTIONS)
def test_retinanet(projects, name):
    model, task = built(projects["retinanet"], DETECTION_OPTIONS[name])
    for layouts in (
        [((90, 120), 7, 2), ((50, 33), 0, 1), ((64, 128), 110, 0), ((20, 100), 1, 50)],
        [((64, 64), 0, 0)],
    ):
        assert_equals_library(model, task, scenes(layouts))


def test_retinanet_on_any_scenes(projects):
    model, task = built(projects["retinanet"], DETECTION_OPTIONS["crowds"])
    sizes = st.tuples(st.integers(8, 130), st.integers(8, 130))

    @settings(max_examples=15)
    @given(
        st.lists(st.tuples(sizes, st.integers(0, 50), st.integers(0, 2)), min_size=1, max_size=3),
        st.sampled_from([0.01, 1, 16]),
    )
    def check(layouts, grid):
        assert_equals_library(model, task, scenes(layouts, grid))

    check()


def masks(sizes, values=(0, 1, 2, 19, 255)):
    drawn = (torch.tensor(values)[torch.randint(0, len(values), (1, *size))] for size in sizes)
    samples = [SegDataSample(gt_sem_seg=PixelData(data=each)) for each in drawn]
    return dict(inputs=[image(*size) for size in sizes], data_samples=samples)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({}, (0, 1, 2, 19, 255)),
        ({}, (255,)),
        (
            {"model.data_preprocessor": dict(size=None, size_divisor=32, seg_pad_val=0, pad_val=1)},
            (0, 3),
        ),
        (
            {"model.decode_head": dict(align_corners=True, loss_decode=dict(loss_weight=2))},
            (1, 255),
        ),
        (
            {
                "model.decode_head": dict(num_classes=300, ignore_index=65535),
                "model.data_preprocessor.seg_pad_val": 65535,
            },
            (0, 255, 299, 65535),
        ),
    ],
    ids=["as shipped", "all ignored", "other padding", "aligned", "300 classes"],
)
def test_segmentation(projects, options, values):
    model, task = built(projects["kitti_materials"], options)
    head = model.decode_head
    head.loss_decode.set_pixel_counts(torch.arange(head.num_classes))
    assert_equals_library(model, task, masks([(64, 64), (40, 64), (57, 31)], values))


def photos(sizes, label=None):
    samples = [DataSample().set_gt_label(label or at) for at in range(len(sizes))]
    inputs = [image(*size) for size in sizes]
    return dict(
        inputs=torch.stack(inputs) if len(set(sizes)) == 1 else inputs, data_samples=samples
    )


def mixing(*augments, **options):
    return {
        "model.train_cfg": dict(augments=list(augments), **options),
        "data_preprocessor.num_classes": 1000,
    }


PLAIN_LOSS = dict(_delete_=True, type="CrossEntropyLoss")
CLASSIFICATION_OPTIONS = {
    "smoothed": {},
    "plain, with accuracy": {"model.head": dict(loss=PLAIN_LOSS, cal_acc=True, topk=(1, 500))},
    "sigmoid": {"model.head.loss": dict(use_sigmoid=True), **mixing(MIXUP, CUTMIX)},
    "soft": {"model.head.loss": dict(PLAIN_LOSS, use_soft=True), **mixing(MIXUP)},
    "now and then": mixing(MIXUP, CUTMIX, probs=[0.3, 0.3]),
    "cut by range": mixing(dict(CUTMIX, cutmix_minmax=(0.2, 0.8))),
    "uncorrected": mixing(dict(CUTMIX, correct_lam=False)),
}


@pytest.mark.parametrize("name", CLASSIFICATION_OPTIONS)
def test_classification(projects, name):
    model, task = built(
        projects["imagenet"], CLASSIFICATION_OPTIONS[name] | {"model.backbone.norm_eval": True}
    )
    for seed in range(4):
        assert_equals_library(model, task, photos([(32, 48)] * 4), seed)
    assert_equals_library(model, task, photos([(32, 48), (40, 20), (33, 33)]))


@pytest.mark.parametrize(
    ("task", "options", "reason"),
    [
        ("retinanet", {f"{HEAD}.type": "FreeAnchorRetinaHead"}, "head is FreeAnchorRetinaHead"),
        ("retinanet", {ASSIGNER: dict(_delete_=True, type="ATSSAssigner", topk=9)}, "ATSSAssigner"),
        ("retinanet", {f"{HEAD}.loss_bbox.type": "GIoULoss"}, "box loss is GIoULoss"),
        ("retinanet", {"model.train_cfg.allowed_border": 0}, "allowed_border"),
        ("retinanet", {f"{HEAD}.reg_decoded_bbox": True}, "reg_decoded_bbox"),
        ("kitti_materials", {"model.decode_head.loss_decode.type": "DiceLoss"}, "loss is DiceLoss"),
        (
            "kitti_materials",
            {"model.decode_head.sampler": dict(type="OHEMPixelSampler")},
            "sampler",
        ),
        ("imagenet", {"model.head.loss.class_weight": [1.0] * 1000}, "the loss has weights"),
        ("imagenet", mixing(dict(type="ResizeMix", alpha=1.0)), "augmentation is ResizeMix"),
    ],
)
def test_other_options_are_left_to_the_library(projects, task, options, reason):
    model, task = built(projects[task], options)
    with pytest.raises(NoBatchedLoss, match=reason):
        task.batched_loss(model, False)


def test_a_label_beyond_the_classes_is_left_to_the_library(project):
    model, task = built(project, {})
    scene = scenes([((32, 32), 2, 0)])
    scene["data_samples"][0].gt_instances.labels[0] = 3
    odd = dict(
        retinanet=scene, kitti_materials=masks([(8, 8)], (20,)), imagenet=photos([(8, 8)], 1000)
    )
    assert task.batched_loss(model, False).stacker(odd[project.task]) is None
