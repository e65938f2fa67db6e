# Fine-tunes RetinaNet-R50 on your boxes: give --data-root.
# The classes and their number come from the data.
_base_ = "retinanet_adashift_b.py"

model = dict(bbox_head=dict(num_classes=1))

data_root = "data/boxes"
size = (640, 640)
load, boxes = dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)
# Every input has one shape, so that one CUDA graph serves a whole run.
pad = dict(type="Pad", size=size, pad_val=dict(img=(114, 114, 114)))
train_dataloader = dict(
    batch_size=8,
    batch_sampler=None,
    dataset=dict(
        _delete_=True,
        type="DetectionFolder",
        data_root=data_root,
        split="train",
        # Images without objects teach what is none.
        filter_cfg=dict(filter_empty_gt=False),
        pipeline=[
            load,
            boxes,
            dict(type="RandomResize", scale=size, ratio_range=(0.5, 1.7), keep_ratio=True),
            dict(type="RandomCrop", crop_size=size, allow_negative_crop=True),
            dict(type="FilterAnnotations", min_gt_bbox_wh=(2, 2), keep_empty=False),
            dict(type="YOLOXHSVRandomAug"),
            dict(type="RandomFlip", prob=0.5),
            pad,
            dict(type="PackDetInputs"),
        ],
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type="DetectionFolder",
        data_root=data_root,
        split="val",
        test_mode=True,
        pipeline=[
            load,
            dict(type="Resize", scale=size, keep_ratio=True),
            pad,
            boxes,
            dict(
                type="PackDetInputs",
                meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor"),
            ),
        ],
    )
)
val_evaluator = test_evaluator = dict(
    _delete_=True, type="FolderCocoMetric", data_root=data_root, split="val"
)

optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=0.05))
auto_scale_lr = dict(base_batch_size=8)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=100),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=48, val_interval=4)
# That length is for so many training images. Four times as many get half the epochs.
epochs_by_data = dict(epochs=48, images=200)
default_hooks = dict(
    checkpoint=dict(max_keep_ckpts=3, save_best="coco/bbox_mAP"), logger=dict(interval=10)
)
