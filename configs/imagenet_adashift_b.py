# ResNet-50 on ImageNet from scratch, 120 + 10 epochs.
_base_ = [
    "_base_/imagenet.py",
    "_base_/adashift_resnet50.py",
    "_base_/classification.py",
    "_base_/runtime.py",
]

model = dict(
    type="ImageClassifier",
    backbone=dict(**_base_.adashift_resnet50, out_indices=(3,)),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(
        type="LinearClsHead",
        in_channels=2048,
        num_classes=1000,
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1, mode="original"),
    ),
)

optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=0.1, momentum=0.9, nesterov=True, weight_decay=1e-4),
    # No decay on one-dimensional parameters: norms, biases and AdaShift's own.
    paramwise_cfg=dict(flat_decay_mult=0.0),
)
auto_scale_lr = dict(enable=True, base_batch_size=256)

# Per epoch: from 1e-4 up to the cosine in 5 epochs, down to 1e-5 at 120, and level after that.
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-3, end=6),
    dict(type="CosineAnnealingLR", T_max=120, eta_min_ratio=1e-4, end=121),
]
train_cfg = dict(by_epoch=True, max_epochs=130, val_interval=1)
