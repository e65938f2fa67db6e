# A narrow RetinaNet, AdaShift-B at every site, from scratch on `mmadashift sample-data`.
_base_ = "../retinanet_adashift_b.py"

model = dict(
    backbone=dict(
        depth=18,
        stem_channels=16,
        base_channels=16,
        frozen_stages=-1,
        stock_stages=-1,
        norm_cfg=dict(type="SyncBN"),
        norm_eval=False,
        init_cfg=None,
    ),
    neck=dict(in_channels=[16, 32, 64, 128], out_channels=32, num_outs=3),
    bbox_head=dict(
        num_classes=3,
        in_channels=32,
        feat_channels=32,
        stacked_convs=2,
        anchor_generator=dict(octave_base_scale=3, ratios=[1.0], strides=[8, 16, 32]),
    ),
)

data_root = "data/shapes/"
shapes = dict(data_root=data_root, metainfo=dict(classes=("disc", "square", "triangle")))
_base_.train_dataloader.dataset.pipeline[2].scale = (128, 128)
_base_.val_dataloader.dataset.pipeline[1].scale = (128, 128)
_base_.test_dataloader.dataset.pipeline[1].scale = (128, 128)

train_dataloader = dict(batch_size=16, num_workers=0, dataset=shapes)
val_dataloader = test_dataloader = dict(batch_size=16, num_workers=0, dataset=shapes)
val_evaluator = test_evaluator = dict(ann_file=data_root + "annotations/instances_val2017.json")

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=3e-3, weight_decay=0.05), clip_grad=None
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=40),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=12, val_interval=4)
default_hooks = dict(checkpoint=dict(interval=4), logger=dict(interval=40))
