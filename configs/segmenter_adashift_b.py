# Fine-tunes ResNet-50 with an All-MLP head on your images and masks: give --data-root.
# The classes and their number come from the data.
_base_ = "kitti_materials_adashift_b.py"

model = dict(decode_head=dict(channels=256, num_classes=2))

data_root = "data/masks"
load = dict(type="LoadImageFromFile")
# The short side becomes 512, unless the long one would then exceed 2048.
scale = (2048, 512)
train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        _delete_=True,
        type="SegmentationFolder",
        data_root=data_root,
        split="train",
        pipeline=[
            load,
            dict(type="LoadAnnotations"),
            dict(type="RandomResize", scale=scale, ratio_range=(0.75, 1.5), keep_ratio=True),
            dict(type="RandomCrop", crop_size=(512, 512)),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_dataloader = test_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type="SegmentationFolder",
        data_root=data_root,
        split="val",
        pipeline=[
            load,
            dict(type="Resize", scale=scale, keep_ratio=True),
            # After the resize, so that scores are on the masks as they are.
            dict(type="LoadAnnotations"),
            dict(type="PackSegInputs"),
        ],
    )
)

# The head learns ten times as fast.
optim_wrapper = dict(optimizer=dict(lr=2e-4))
auto_scale_lr = dict(base_batch_size=8)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=40)
default_hooks = dict(checkpoint=dict(save_best="mIoU"), logger=dict(interval=10))
