# MobileNetV2 for 240 epochs, which is 300k steps of 1024 images.
_base_ = "../imagenet_adashift_b.py"

model = dict(
    backbone=dict(_delete_=True, type="AdaShiftMobileNetV2", act_cfg="adashift-ma"),
    head=dict(in_channels=1280),
)

train_dataloader = dict(
    batch_size=128,
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="RandomResizedCrop", scale=224, backend="pillow", interpolation="bicubic"),
            dict(type="ColorJitter", brightness=0.4, contrast=0.4, saturation=0.4),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackInputs"),
        ]
    ),
)

optim_wrapper = dict(optimizer=dict(lr=0.5, nesterov=False, weight_decay=4e-5))
auto_scale_lr = dict(base_batch_size=1024)

# A straight line to 1e-5, which ends with train_cfg.max_epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=1, end_factor=1e-5 / 0.5, convert_to_iter_based=True)
]
train_cfg = dict(max_epochs=240)
