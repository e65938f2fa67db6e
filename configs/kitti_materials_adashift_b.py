# ResNet-50 with an All-MLP head on KITTI-Materials split 1, 300 epochs. Nothing is frozen,
# so it starts from ReLU weights (the default) or from AdaShift-B weights (--pretrained).
_base_ = ["_base_/kitti_materials.py", "_base_/adashift_resnet50.py", "_base_/runtime.py"]

default_scope = "mmseg"

model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size=(512, 512),
        # The official code pads labels with 0, which teaches that padding is asphalt.
        seg_pad_val=255,
    ),
    backbone=dict(
        **_base_.adashift_resnet50,
        norm_cfg=dict(type="SyncBN", requires_grad=True),
        init_cfg=_base_.relu_imagenet_weights,
        # The softest match that did not fall behind ReLU (docs/results.md).
        strength=2,
    ),
    decode_head=dict(
        type="RepeatableSegformerHead",
        in_channels=[256, 512, 1024, 2048],
        in_index=[0, 1, 2, 3],
        channels=1024,
        num_classes=20,
        norm_cfg=dict(type="SyncBN", requires_grad=True),
        loss_decode=dict(type="BalancedCrossEntropyLoss"),
    ),
    test_cfg=dict(mode="whole"),
)

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=6e-5, weight_decay=0.01),
    paramwise_cfg=dict(custom_keys=dict(decode_head=dict(lr_mult=10))),
)
auto_scale_lr = dict(enable=True, base_batch_size=12)

# A ramp times a cosine, both per step. The cosine ends with train_cfg.max_epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=5e-7 / 6e-5, end=10, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=5e-7 / 6e-5, convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=300, val_interval=1)
val_cfg = dict()
test_cfg = dict()

default_hooks = dict(
    class_balance=dict(type="ClassBalanceHook"),
    checkpoint=dict(
        type="CheckpointHook", interval=1, max_keep_ckpts=3, save_best="mIoU_all", rule="greater"
    ),
    logger=dict(type="LoggerHook", interval=50),
    visualization=dict(type="SegVisualizationHook"),
)
env_cfg = dict(mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0), dist_cfg=dict())
visualizer = dict(type="SegLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
