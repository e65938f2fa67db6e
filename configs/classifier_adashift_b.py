# Fine-tunes ResNet-50 on your class folders: give --data-root.
# The classes and their number come from the data.
_base_ = ["_base_/adashift_resnet50.py", "_base_/classification.py", "_base_/runtime.py"]

model = dict(
    type="ImageClassifier",
    # BatchNorm keeps its statistics, which a few small batches would only spoil.
    backbone=dict(
        **_base_.adashift_resnet50,
        out_indices=(3,),
        norm_eval=True,
        init_cfg=_base_.relu_imagenet_weights,
    ),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LinearClsHead", in_channels=2048, num_classes=2),
)
data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)

data_root = "data/classes"
load, pack = dict(type="LoadImageFromFile"), dict(type="PackInputs")
train_dataloader = dict(
    batch_size=32,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        type="ClassificationFolder",
        data_root=data_root,
        split="train",
        pipeline=[
            load,
            dict(type="RandomResizedCrop", scale=224, crop_ratio_range=(0.35, 1.0)),
            dict(type="RandomFlip", prob=0.5),
            pack,
        ],
    ),
)
val_dataloader = test_dataloader = dict(
    train_dataloader,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        train_dataloader["dataset"],
        split="val",
        pipeline=[
            load,
            dict(type="ResizeEdge", scale=256),
            dict(type="CenterCrop", crop_size=224),
            pack,
        ],
    ),
)
val_evaluator = test_evaluator = dict(type="Accuracy", topk=(1, 5))

optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=5e-5, weight_decay=0.05),
    paramwise_cfg=dict(flat_decay_mult=0.0, custom_keys=dict(head=dict(lr_mult=20))),
)
auto_scale_lr = dict(enable=True, base_batch_size=32)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=20, val_interval=1)
default_hooks = dict(checkpoint=dict(save_best="accuracy/top1"), logger=dict(interval=10))
