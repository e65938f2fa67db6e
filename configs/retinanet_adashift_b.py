# RetinaNet-R50 on COCO, 1x schedule, from public ReLU weights.
_base_ = [
    "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py",
    "_base_/adashift_resnet50.py",
    "_base_/runtime.py",
]

# mmdet's freezing: the stem, stage 1 and BatchNorm's statistics. Frozen stages keep ReLU.
model = dict(
    backbone=dict(
        _delete_=True,
        **_base_.adashift_resnet50,
        frozen_stages=1,
        stock_stages=1,
        norm_cfg=dict(type="BN", requires_grad=True),
        norm_eval=True,
        init_cfg=_base_.relu_imagenet_weights,
        # A soft match leaves the shift room, and did not fall behind ReLU (docs/results.md).
        strength=2,
    )
)

# On one device a batch has few objects, and without a limit a rare large gradient ends the run.
optim_wrapper = dict(clip_grad=dict(max_norm=35))
auto_scale_lr = dict(enable=True, base_batch_size=16)
