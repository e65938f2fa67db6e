data_root = "data/KITTI_Materials"

train_dataloader = dict(
    batch_size=6,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="KITTIMaterialsDataset",
        data_root=data_root,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="RandomFlip", prob=0.5),
            # The short side is drawn from 256 to 1024; the long side is left free.
            dict(type="RandomResize", scale=[(8192, 256), (8192, 1024)], keep_ratio=True),
            dict(type="RandomCrop", crop_size=(512, 512)),
            dict(
                type="mmpretrain.GaussianBlur",
                prob=0.5,
                magnitude_range=(0, 1),
                magnitude_std="inf",
            ),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="KITTIMaterialsDataset",
        data_root=data_root,
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="PackSegInputs"),
        ],
    ),
)
test_dataloader = val_dataloader

val_evaluator = dict(type="AllClassIoUMetric")
test_evaluator = val_evaluator
